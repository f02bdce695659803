//! Builds `tool/capture.c` against the installed Valgrind, and keeps the result in the user's cache.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{notes, ring, rows};

/// The first includes the others.
const SOURCES: [(&str, &str); 3] = [
    ("capture.c", include_str!("../tool/capture.c")),
    ("limits.c", include_str!("../tool/limits.c")),
    ("notes.c", include_str!("../tool/notes.c")),
];
/// Valgrind adds its platform to this name.
const NAME: &str = "faultline";
/// As Valgrind builds its own tools: with no C library, and at a fixed address.
const COMPILER_FLAGS: &str = "-std=gnu11 -O2 -fno-builtin -fno-strict-aliasing -fno-stack-protector -fno-pie -no-pie \
                              -static -nodefaultlibs -nostartfiles -u _start -Wl,--build-id=none";

/// Why there is no tool.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// Valgrind itself is missing, so Lackey is too.
    #[error("Valgrind is not installed")]
    NoValgrind,
    /// `pkg-config` or the C compiler is missing.
    #[error("{0} is not installed")]
    NoProgram(String),
    /// Valgrind came without the files for building tools.
    #[error("Valgrind's headers and static libraries are not installed")]
    NoLibraries,
    /// The compiler's first complaint.
    #[error("it does not compile against this Valgrind: {0}")]
    Compile(String),
    /// There is no place to build it.
    #[error("it cannot be written: {0}")]
    Io(#[from] io::Error),
}

impl ToolError {
    /// What to do about it.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Io(_) => "Set XDG_CACHE_HOME to a folder of your own that has room",
            _ => {
                "Install Valgrind with its development files, a C compiler and pkg-config. On Debian or Ubuntu: \
                 sudo apt-get install valgrind gcc libc6-dev pkg-config; on Fedora: sudo dnf install valgrind \
                 valgrind-devel valgrind-tools-devel gcc pkgconf"
            }
        }
    }
}

/// The compiled tool.
pub struct Tool {
    folder: PathBuf,
    valgrind_version: String,
    /// Holds the tool for this process alone, where the user has no cache.
    _temporary: Option<TempDir>,
}

impl Tool {
    /// Takes the tool from the cache, or builds it there. That takes a second or two.
    pub fn find_or_build() -> Result<Self, ToolError> {
        let recipe = Recipe::for_installed_valgrind()?;
        let (folder, temporary) = match own_cache().map(|cache| cache.join(format!("tool-{:016x}", recipe.key()))) {
            Some(folder) if fs::create_dir_all(&folder).is_ok() => (folder, None),
            _ => TempDir::new().and_then(|folder| Ok((folder.path().canonicalize()?, Some(folder))))?,
        };
        if !folder.join(&recipe.file_name).is_file() {
            recipe.build(&folder, &[])?;
        }
        Ok(Self { folder, valgrind_version: recipe.version, _temporary: temporary })
    }

    /// The version of the Valgrind that is linked into it.
    pub fn valgrind_version(&self) -> &str {
        &self.valgrind_version
    }

    /// The option with which Valgrind starts it.
    ///
    /// Valgrind looks for a tool by a path from its own folder, so this path climbs to the root first. Naming our
    /// folder in `VALGRIND_LIB` would change the program's environment.
    pub(crate) fn option(&self) -> OsString {
        let mut option = OsString::from(format!("--tool={}..", "../".repeat(15)));
        option.push(self.folder.join(NAME));
        option
    }
}

/// faultline's folder in the user's cache, unless someone else could put a program there, as after `sudo -E`.
fn own_cache() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = std::path::absolute(named.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join(NAME)).ok()?;
    let is_own = |found: &fs::Metadata| found.uid() == rustix::process::geteuid().as_raw();
    if !folder.exists() {
        let nearest = folder.ancestors().find_map(|ancestor| ancestor.metadata().ok())?;
        // In another user's home, a folder of ours would be in their way. One like /tmp is for everybody.
        (is_own(&nearest) || nearest.mode() & 0o002 != 0).then_some(())?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    }
    folder.metadata().is_ok_and(|found| is_own(&found) && found.mode() & 0o022 == 0).then_some(folder)
}

/// How the tool is built for the installed Valgrind.
struct Recipe {
    version: String,
    file_name: String,
    options: Vec<String>,
    libraries: Vec<PathBuf>,
}

impl Recipe {
    fn for_installed_valgrind() -> Result<Self, ToolError> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join("valgrind"));
        let valgrind = candidates.find(|path| path.is_file()).ok_or(ToolError::NoValgrind)?;
        // One that was installed in a folder of its own has its description there.
        let beside = valgrind.canonicalize()?.with_file_name("../lib/pkgconfig/valgrind.pc");
        let package = if beside.is_file() { beside } else { "valgrind".into() };
        let ask = |question: &str| {
            let answer = run(Command::new("pkg-config").arg(question).arg(&package))?;
            answer.map(|text| text.trim().to_owned()).map_err(|_| ToolError::NoLibraries)
        };
        let variable = |name: &str| ask(&format!("--variable={name}"));

        let (arch, os, platform) = (variable("arch")?, variable("os")?, variable("platform")?);
        let folder = Path::new(&variable("libdir")?).join("valgrind");
        let libraries = ["coregrind", "vex", "gcc-sup"].map(|name| folder.join(format!("lib{name}-{platform}.a")));
        let headers = variable("includedir")?;
        if !libraries[0].is_file() || !Path::new(&headers).join("pub_tool_tooliface.h").is_file() {
            return Err(ToolError::NoLibraries);
        }
        let mut options: Vec<String> = COMPILER_FLAGS.split_whitespace().map(str::to_owned).collect();
        options.push(format!("-isystem{headers}"));
        options.push(format!("-Wl,-Ttext-segment={}", variable("valt_load_address")?));
        let platform_names = [format!("VGA_{arch}"), format!("VGO_{os}"), format!("VGP_{arch}_{os}")];
        options.extend(platform_names.map(|name| format!("-D{name}=1")));
        options.extend(
            [ring::SHARED, rows::SHARED, notes::SHARED]
                .concat()
                .iter()
                .map(|(name, value)| format!("-D{name}={value}ULL")),
        );
        Ok(Self {
            version: ask("--modversion")?,
            file_name: format!("{NAME}-{platform}"),
            options,
            libraries: libraries.into_iter().filter(|library| library.is_file()).collect(),
        })
    }

    /// Changes with faultline's source and with Valgrind's libraries.
    fn key(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (SOURCES, &self.version, &self.options, &self.libraries).hash(&mut hasher);
        self.libraries[0].metadata().ok().map(|found| (found.len(), found.mtime())).hash(&mut hasher);
        hasher.finish()
    }

    /// Puts the tool in `folder`, whole or not at all, so that captures can start side by side.
    fn build(&self, folder: &Path, more_options: &[&str]) -> Result<(), ToolError> {
        let work = TempDir::new_in(folder)?;
        SOURCES.iter().try_for_each(|(name, source)| fs::write(work.path().join(name), source))?;
        let mut compiler = Command::new("cc");
        compiler.current_dir(work.path()).args(&self.options).args(more_options).args(["capture.c", "-o", NAME]);
        compiler.arg("-Wl,--start-group").args(&self.libraries).args(["-lgcc", "-Wl,--end-group"]);
        run(&mut compiler)?.map_err(|complaints| {
            let is_cause = |line: &&str| line.contains("error") || line.contains("undefined");
            ToolError::Compile(complaints.lines().find(is_cause).unwrap_or(complaints.trim()).to_owned())
        })?;
        fs::File::open(work.path().join(NAME))?.sync_all()?;
        Ok(fs::rename(work.path().join(NAME), folder.join(&self.file_name))?)
    }
}

/// What `command` printed: on standard output if it succeeded, and else on standard error.
fn run(command: &mut Command) -> Result<Result<String, String>, ToolError> {
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ToolError::NoProgram(command.get_program().display().to_string()),
        _ => error.into(),
    })?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs Valgrind"]
    fn the_tool_compiles_without_a_warning() {
        let (recipe, folder) = (Recipe::for_installed_valgrind().unwrap(), TempDir::new().unwrap());
        // Valgrind's callbacks have parameters that the tool does not need.
        let strict = ["-Wall", "-Wextra", "-Wshadow", "-Wno-unused-parameter", "-Werror"];
        recipe.build(folder.path(), &strict).unwrap();
        assert!(folder.path().join(&recipe.file_name).is_file());
    }
}
