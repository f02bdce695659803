//! An emulator of somebody else's that takes only the memory. It runs a small RISC-V guest on several inputs, as a
//! fuzzer would: with rights that catch an overflow, a serial port on an unmapped page, and a reset after each run.
//!
//!     cargo run -p faultline-memory --example emulator

mod cpu;

use faultline_memory::{Error, Memory, Options, Rights};

use crate::cpu::{Bus, Stop};

const SERIAL_PORT: u64 = 0x1000_0000;
const CODE: u64 = 0x8000_0000;
const DATA: u64 = CODE + 0x1000;
/// The guest's count of its runs, and its input.
const RUNS: u64 = DATA;
const INPUT: u64 = DATA + 0x100;
/// The guest's buffer of 16 bytes, which ends where a read-only page begins.
const BUFFER: u64 = CONSTANTS - 16;
const CONSTANTS: u64 = DATA + 0x2000;
const END: u64 = CONSTANTS + 0x1000;

/// Counts the run, then echoes a string and copies it to the buffer with no check of its length.
#[rustfmt::skip]
const PROGRAM: [u32; 10] = [
    0x0006_b283, //       ld   t0, 0(a3)
    0x0012_8293, //       addi t0, t0, 1
    0x0056_b023, //       sd   t0, 0(a3)
    0x0005_4303, // copy: lbu  t1, 0(a0)
    0x0065_8023, //       sb   t1, 0(a1)
    0x0066_0023, //       sb   t1, 0(a2)
    0x0015_0513, //       addi a0, a0, 1
    0x0015_8593, //       addi a1, a1, 1
    0xfe03_16e3, //       bne  t1, zero, copy
    0x0010_0073, //       ebreak
];

struct Machine {
    memory: Memory,
    serial_output: Vec<u8>,
}

impl Bus for Machine {
    type Error = Error;

    fn fetch(&mut self, address: u64) -> Result<u32, Error> {
        self.memory.fetch(address)
    }

    fn load_byte(&mut self, address: u64) -> Result<u8, Error> {
        self.memory.load(address)
    }

    fn load_word(&mut self, address: u64) -> Result<u64, Error> {
        self.memory.load(address)
    }

    fn store_byte(&mut self, address: u64, value: u8) -> Result<(), Error> {
        match self.memory.store(address, value) {
            // A device is an unmapped page whose faults the emulator answers. Other stores pay nothing for it.
            Err(Error::Unmapped { address: SERIAL_PORT, .. }) => self.serial_output.push(value),
            other => other?,
        }
        Ok(())
    }

    fn store_word(&mut self, address: u64, value: u64) -> Result<(), Error> {
        self.memory.store(address, value)
    }
}

impl Machine {
    fn boot() -> Result<Self, Error> {
        let mut options = Options::default();
        options.window = CODE..END;
        let mut memory = Memory::with_options(options)?;
        memory.write(CODE, PROGRAM.map(u32::to_le_bytes).as_flattened())?;
        memory.unmap(..CODE)?;
        memory.protect(CODE..DATA, Rights::READ | Rights::EXECUTE)?;
        memory.protect(DATA..CONSTANTS, Rights::READ | Rights::WRITE)?;
        memory.protect(CONSTANTS..END, Rights::READ)?;
        memory.unmap(END..)?;
        memory.checkpoint();
        Ok(Self { memory, serial_output: Vec::new() })
    }

    /// Runs the guest on `input`, says what happened, and undoes it.
    fn try_input(&mut self, input: &str) -> Result<String, Error> {
        self.memory.write(INPUT, input.as_bytes())?;
        let mut registers = [0; 32];
        registers[10..14].copy_from_slice(&[INPUT, BUFFER, SERIAL_PORT, RUNS]);
        let ending = match cpu::run(self, CODE, &mut registers) {
            Ok(Stop::Break) => "finished".to_owned(),
            Ok(Stop::UnknownInstruction(word)) => format!("crashed: unknown instruction {word:#010x}"),
            Err(fault @ (Error::Unmapped { .. } | Error::Forbidden { .. })) => format!("crashed: {fault}"),
            Err(other) => return Err(other),
        };
        let printed = String::from_utf8_lossy(&std::mem::take(&mut self.serial_output)).replace('\0', "");
        let (run, dirty) = (self.memory.load::<u64>(RUNS)?, self.memory.dirty_pages().len());
        self.memory.reset()?;
        Ok(format!("run {run} printed {printed:?}, dirtied {dirty} pages and {ending}"))
    }
}

fn main() -> Result<(), Error> {
    let mut machine = Machine::boot()?;
    for input in ["hello", "far more than sixteen bytes", "bye"] {
        println!("{}", machine.try_input(input)?);
    }
    Ok(())
}

#[test]
fn each_run_is_the_first_and_an_overflow_is_caught() {
    let mut machine = Machine::boot().unwrap();
    assert_eq!(
        machine.try_input("far more than sixteen bytes").unwrap(),
        r#"run 1 printed "far more than si", dirtied 2 pages and crashed: cannot write 0x80003000: its page's rights are r--"#
    );
    assert_eq!(machine.try_input("bye").unwrap(), r#"run 1 printed "bye", dirtied 2 pages and finished"#);
}
