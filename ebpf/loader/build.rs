//! Compiles the probes with clang, and generates Rust's view of the header that they share with it.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use bindgen::callbacks::{DeriveInfo, ParseCallbacks};

const PACKAGES: &str = "On Debian or Ubuntu: sudo apt-get install clang libbpf-dev";

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=../probes");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    match compile(&out).and_then(|()| generate(&out)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn compile(out: &Path) -> Result<(), Box<dyn Error>> {
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".to_owned());
    let status = Command::new(&clang)
        .args(["-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-fdebug-compilation-dir=.", "-Wall", "-Wextra", "-Werror"])
        // A chain of calls has 512 bytes of stack in all, and otherwise only the verifier would say so.
        .arg("-Wframe-larger-than=256")
        .arg(format!("-DFL_ARCH_{}", env::var("CARGO_CFG_TARGET_ARCH")?))
        .args(["-c", "../probes/probes.bpf.c", "-o"])
        .arg(out.join("probes.o"))
        .status()
        .map_err(|error| format!("cannot run {clang} to build the eBPF probes: {error}. {PACKAGES}"))?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("{clang} could not build the eBPF probes. They need libbpf's headers. {PACKAGES}").into())
    }
}

fn generate(out: &Path) -> Result<(), Box<dyn Error>> {
    let bindings = bindgen::Builder::default()
        .header("../probes/shared.h")
        .prepend_enum_name(false)
        .detect_include_paths(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(PlainData))
        .generate()?;
    Ok(bindings.write_to_file(out.join("records.rs"))?)
}

/// Deriving `Pod` fails the build if a record has hidden padding.
#[derive(Debug)]
struct PlainData;

impl ParseCallbacks for PlainData {
    fn add_derives(&self, _: &DeriveInfo<'_>) -> Vec<String> {
        vec!["bytemuck::Pod".to_owned(), "bytemuck::Zeroable".to_owned()]
    }
}
