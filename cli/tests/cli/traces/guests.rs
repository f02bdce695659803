//! `inspect --elf` names a guest's trace, whatever its architecture.

use std::process::Command;

use faultline_trace::Writer;

use crate::common::{Scratch, succeeded};

const GUEST: &str = "int grid[2048][1040];
__attribute__((noinline)) int by_columns(void) {
    int sum = 0;
    for (int column = 0; column < 8; column++)
        for (int row = 0; row < 2048; row++)
            sum += grid[row][column];
    return sum;
}
void _start(void) { grid[0][0] = by_columns(); }
";

/// Builds the guest as `guest`, with the linker that comes with Rust.
fn build(scratch: &Scratch, target: &str) {
    let libraries = succeeded(&Command::new("rustc").args(["--print", "target-libdir"]).output().unwrap());
    scratch.write("guest.c", GUEST);
    let mut compiler = Command::new("clang");
    compiler.args(format!("--target={target} -Os -g -fno-pic -c guest.c").split(' '));
    succeeded(&compiler.current_dir(scratch.dir()).output().unwrap());
    let mut linker = Command::new(format!("{}/../bin/rust-lld", libraries.trim()));
    succeeded(&linker.args("-flavor gnu -N guest.o -o guest".split(' ')).current_dir(scratch.dir()).output().unwrap());
}

fn address(scratch: &Scratch, symbol: &str) -> u64 {
    let listed = succeeded(&Command::new("nm").arg("guest").current_dir(scratch.dir()).output().unwrap());
    let line = listed.lines().find(|line| line.ends_with(&format!(" {symbol}"))).unwrap();
    u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap() & !1
}

/// Runs the little of RV32I that the guest needs, until it returns. Its data reads as zero, but for its return address.
fn run(elf: &[u8], trace: &mut Writer<std::fs::File>) -> std::io::Result<()> {
    let word = |at: u32| u32::from_le_bytes(elf[at as usize..][..4].try_into().unwrap());
    let segment = (word(28)..).step_by(32).find(|&header| word(header) == 1).unwrap();
    let (mut pc, mut x) = (word(24), [0u32; 32]);
    x[2] = 0x8000_0000;
    while pc != 0 {
        trace.fetch(pc.into(), 4)?;
        let code = word(pc - word(segment + 8) + word(segment + 4));
        let bits = |low: u32, count: u32| code >> low & ((1 << count) - 1);
        let signed = |shift: u32| (code.cast_signed() >> shift).cast_unsigned();
        let (a, b, mut next) = (x[bits(15, 5) as usize], x[bits(20, 5) as usize], pc + 4);
        let result = match (bits(0, 7), bits(12, 3)) {
            (0x37, _) => Some(code & !0xfff),
            (0x17, _) => Some(pc.wrapping_add(code & !0xfff)),
            (0x13, 0) => Some(a.wrapping_add(signed(20))),
            (0x33, 0) => Some(a.wrapping_add(b)),
            (0x03, 2) => trace.load(a.wrapping_add(signed(20)).into(), 4).map(|()| Some(0))?,
            (0x23, 2) => {
                trace.store(a.wrapping_add(signed(25) << 5 | bits(7, 5)).into(), &b.to_le_bytes()).map(|()| None)?
            }
            (0x67, 0) => Some(std::mem::replace(&mut next, a.wrapping_add(signed(20)))),
            (0x63, unless_equal @ (0 | 1)) => {
                let offset = signed(31) << 12 | bits(7, 1) << 11 | bits(25, 6) << 5 | bits(8, 4) << 1;
                next = if (a == b) == (unless_equal == 0) { pc.wrapping_add(offset) } else { next };
                None
            }
            _ => panic!("the instruction {code:#x} is not known"),
        };
        result.into_iter().for_each(|value| x[bits(7, 5) as usize] = value);
        (x[0], pc) = (0, next);
    }
    Ok(())
}

#[test]
#[ignore = "needs clang"]
fn a_bad_loop_of_a_risc_v_guest_is_named_first_with_its_data() {
    let scratch = Scratch::new();
    build(&scratch, "riscv32 -march=rv32i -mno-relax");
    let mut trace = Writer::new(std::fs::File::create(scratch.path("t.flt")).unwrap()).unwrap();
    run(&std::fs::read(scratch.path("guest")).unwrap(), &mut trace).and_then(|()| trace.finish()).unwrap();
    let text = scratch.ok("inspect t.flt --elf guest");
    assert!(text.contains("are on `grid` (8.12 MiB, static), in by_columns at guest.c:6."), "{text}");
    assert_eq!(scratch.json("inspect t.flt --elf guest")["objects"][0]["accesses"], 8 * 2048 + 1);
    assert!(scratch.ok("inspect t.flt").contains("--elf"));
    assert!(scratch.fails(1, "inspect t.flt --elf guest.c").contains("guest.c: it is no ELF file"));
    assert!(scratch.fails(1, "inspect t.flt --elf guest.o").contains("not an object file"));
    let misplaced = scratch.run("inspect t.flt --elf guest --elf-base 0x40000000");
    assert!(String::from_utf8_lossy(&misplaced.stderr).contains("no fetch of the trace lies in guest"));
}

#[test]
#[ignore = "needs clang"]
fn the_width_and_the_byte_order_of_a_guest_play_no_part() {
    let scratch = Scratch::new();
    for target in
        ["riscv64 -mno-relax", "powerpc-none-elf", "aarch64_be-none-elf", "thumbv7m-none-eabi -fno-exceptions"]
    {
        build(&scratch, target);
        let [code, data] = ["by_columns", "grid"].map(|symbol| address(&scratch, symbol) + 0x100_0000);
        scratch.write("log", format!("I  {code:x},2\n S {:x},4\n", data + 4160));
        let found = scratch.json("inspect log --elf guest --elf-base 0x1000000");
        assert_eq!(found["functions"][0]["function"], "by_columns", "{target}");
        assert!(found["lines"][0]["file"].as_str().unwrap().ends_with("guest.c"), "{target}");
        assert!(found["objects"].as_array().unwrap().iter().any(|object| object["name"] == "grid"), "{target}");
    }
}
