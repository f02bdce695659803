//! Finds the files that a binary's debug info was split into. Each is checked to belong to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, io};

use object::Object;

use crate::image::Image;
use crate::proc::Folder;

/// Where distributions install debug files.
const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Where a file was found, which the paths inside it are relative to.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) path: PathBuf,
    /// The root of its process, if that is not ours.
    pub(crate) root: Option<Arc<Folder>>,
}

impl Origin {
    /// The ELF files at `paths`, under the process's root and then under ours.
    pub(crate) fn images(&self, paths: Vec<PathBuf>) -> impl Iterator<Item = (Image, Self)> {
        let within =
            |root: Option<Arc<Folder>>| paths.clone().into_iter().map(move |path| Self { path, root: root.clone() });
        let inner: Vec<Self> = self.root.iter().flat_map(|root| within(Some(root.clone()))).collect();
        inner
            .into_iter()
            .chain(within(None))
            .filter_map(|at| Some((Image::open(&at.reachable(&at.path), |_| true)?, at)))
    }

    fn reachable(&self, path: &Path) -> PathBuf {
        self.root.as_ref().map_or_else(|| path.to_owned(), |root| root.join(path))
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    /// The file that `objcopy --only-keep-debug` split off, by build id or by the link that the binary holds.
    pub(crate) fn separate_file(&self, binary: &Image) -> Option<(Image, Self)> {
        let build_id = binary.build_id();
        let link = binary.parse(|elf| elf.gnu_debuglink().ok()?.map(|(name, crc)| (path_of(name), crc)));
        let mut paths: Vec<PathBuf> = build_id.as_deref().and_then(by_build_id).into_iter().collect();
        if let Some((name, _)) = &link {
            let folder = self.folder();
            let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
            paths.extend([folder, &folder.join(".debug"), &mirrored].map(|at| at.join(name)));
        }
        self.images(paths).find(|(debug, _)| match &link {
            _ if debug.stamp == binary.stamp => false,
            Some((_, crc)) if build_id.is_none() => debug.crc() == Some(*crc),
            _ => debug.build_id() == build_id,
        })
    }

    /// The file with what `dwz` found this one's debug info to share with others.
    pub(crate) fn shared_file(&self, link: &[u8], build_id: &[u8]) -> Option<Image> {
        // A relative link starts from the file itself, and not from the symbolic link that led to it.
        let target = self.reachable(&self.path).read_link().map(|target| self.folder().join(target));
        let beside = [Some(self.path.clone()), target.ok()].into_iter().flatten();
        let paths = beside.map(|file| file.with_file_name("").join(path_of(link))).chain(by_build_id(build_id));
        let local = self.images(paths.collect()).find(|(shared, _)| shared.build_id().as_deref() == Some(build_id));
        local.or_else(|| download(build_id).ok()?).map(|(shared, _)| shared)
    }
}

pub(crate) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex::encode(rest)).into())
}

/// The debug file from the servers in `DEBUGINFOD_URLS`, if the user has named any. elfutils' client fetches it, so
/// that its cache and its settings are the ones that gdb and perf use. The error is that of starting the client.
pub(crate) fn download(build_id: &[u8]) -> io::Result<Option<(Image, Origin)>> {
    if env::var("DEBUGINFOD_URLS").unwrap_or_default().trim().is_empty() {
        return Ok(None);
    }
    let mut client = Command::new("debuginfod-find");
    // By itself it would wait 90 seconds for a server that is down, and that for each binary.
    client.env("DEBUGINFOD_TIMEOUT", env::var_os("DEBUGINFOD_TIMEOUT").unwrap_or_else(|| "5".into()));
    let output = client.arg("debuginfo").arg(hex::encode(build_id)).stdin(Stdio::null()).output()?;
    let origin = Origin { path: path_of(output.stdout.trim_ascii_end()), root: None };
    let image = Image::open(&origin.path, |_| true).filter(|image| image.build_id().as_deref() == Some(build_id));
    Ok(image.map(|image| (image, origin)))
}
