//! The RISC-V interpreter `embive`, from crates.io, on our memory. Its package has the programs that it tests itself with.

use std::path::{Path, PathBuf};
use std::process::Command;

use embive::interpreter::memory::{Memory as EmbiveMemory, RAM_OFFSET};
use embive::interpreter::{Error, Interpreter, State};
use faultline_memory::{Memory, Options, PAGE_SIZE, Rights};

/// What embive's own tests give a program.
pub(crate) const RAM_BYTES: usize = 32 << 10;
const EXIT: i32 = 93;
/// A program that finds its data changed may never end.
const MOST_INSTRUCTIONS: u32 = 1_000_000;

/// embive borrows what it loads, so the bytes wait in `loaded`.
pub(crate) struct Adapter {
    pub(crate) memory: Memory,
    loaded: [u8; 16],
}

impl Adapter {
    /// A memory with only `ram` mapped, perhaps as its window.
    pub(crate) fn new(ram: &[u8], has_window: bool) -> Self {
        let (addresses, mut options) =
            (RAM_OFFSET.into()..u64::from(RAM_OFFSET) + ram.len() as u64, Options::default());
        if has_window {
            options.window = addresses.clone();
        }
        let mut memory = Memory::with_options(options).expect("a memory");
        memory.unmap(..).and_then(|()| memory.protect(addresses.clone(), Rights::ALL)).expect("rights");
        memory.write(addresses.start, ram).expect("room for the program");
        Self { memory, loaded: [0; 16] }
    }
}

impl EmbiveMemory for Adapter {
    #[inline(always)]
    fn load_bytes(&mut self, address: u32, len: usize) -> Result<&[u8], Error> {
        let (at, bytes) = (address.into(), self.loaded.get_mut(..len).ok_or(Error::InvalidMemoryAccessLength(len))?);
        let loaded = match len {
            1 => self.memory.load::<u8>(at).map(|word| bytes.copy_from_slice(&word.to_le_bytes())),
            2 => self.memory.load::<u16>(at).map(|word| bytes.copy_from_slice(&word.to_le_bytes())),
            4 => self.memory.load::<u32>(at).map(|word| bytes.copy_from_slice(&word.to_le_bytes())),
            _ => self.memory.read(at, bytes),
        };
        loaded.map(|()| &*bytes).map_err(|_| Error::InvalidMemoryAddress(address))
    }

    fn mut_bytes(&mut self, address: u32, len: usize) -> Result<&mut [u8], Error> {
        let page = self.memory.page_mut(address.into()).map_err(|_| Error::InvalidMemoryAddress(address))?;
        page[address as usize % PAGE_SIZE..].get_mut(..len).ok_or(Error::InvalidMemoryAccessLength(len))
    }

    #[inline(always)]
    fn store_bytes(&mut self, address: u32, bytes: &[u8]) -> Result<(), Error> {
        let stored = match *bytes {
            [a] => self.memory.store(address.into(), a),
            [a, b] => self.memory.store(address.into(), u16::from_le_bytes([a, b])),
            [a, b, c, d] => self.memory.store(address.into(), u32::from_le_bytes([a, b, c, d])),
            _ => self.memory.write(address.into(), bytes),
        };
        stored.map_err(|_| Error::InvalidMemoryAddress(address))
    }
}

/// Runs the program in `memory`, and gives its exit status: 0, or twice the number of the case that failed, plus one.
pub(crate) fn run(memory: &mut impl EmbiveMemory) -> Option<i32> {
    let (mut interpreter, mut status) = (Interpreter::new(memory, MOST_INSTRUCTIONS), None);
    interpreter.program_counter = RAM_OFFSET;
    loop {
        match interpreter.run().expect("no fault") {
            State::Halted => return status,
            State::Called => interpreter
                .syscall(&mut |number, arguments, _| {
                    status = (number == EXIT).then_some(arguments[0]);
                    Ok::<_, Error>(Ok(0))
                })
                .expect("a system call"),
            State::Running => return None,
            State::Waiting => {}
        }
    }
}

/// Each test program's path, and the RAM that it starts with.
pub(crate) fn programs() -> Vec<(PathBuf, Vec<u8>)> {
    let words = ["metadata", "--format-version=1", "--filter-platform=host-tuple"];
    let said = Command::new(env!("CARGO")).args(words).output().expect("cargo");
    let metadata: serde_json::Value =
        serde_json::from_slice(&said.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&said.stderr)));
    let package = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == "embive");
    let manifest = Path::new(package.and_then(|package| package["manifest_path"].as_str()).expect("embive's package"));
    let listed = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let loaded = |path: PathBuf| {
        let mut ram = vec![0; RAM_BYTES];
        embive::transpiler::transpile_elf(&std::fs::read(&path).expect("a program"), &mut ram).expect("its ELF file");
        (path, ram)
    };
    listed(manifest.with_file_name("tests/riscv")).flat_map(listed).map(loaded).collect()
}
