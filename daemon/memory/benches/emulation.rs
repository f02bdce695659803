//! What an emulator's author would compare the memory with: a flat mapping under an interpreter, and copying pages for
//! a reset. Then what tracking, rights and a start cost, the size of sparse guests, and another project's emulator.
//! `scripts/bench library` runs it. Arguments pick the parts.
//!
//! The arms of a row run in turn, round after round. Each ratio is the median of the rounds' own.

#[path = "../examples/emulator/cpu.rs"]
mod cpu;
#[path = "../tests/memory/embive_adapter.rs"]
mod embive_adapter;

use std::hint::black_box;
use std::time::Instant;

use embive::interpreter::memory::SliceMemory;
use faultline_mapping::{Block, Purpose, smaps};
use faultline_memory::{Error, Mapper, Memory, Options, PAGE_SIZE, Rights, Thp};

use crate::cpu::{Bus, Stop};
use crate::embive_adapter::Adapter;

const ROUNDS: usize = 9;
const PAGE: u64 = PAGE_SIZE as u64;
const CODE: u64 = 0x8000_0000;
const DATA: u64 = CODE + PAGE;
const TURNS: u64 = 1_000_000;

/// Adds each of many random words to a sum, and stores the sum in its place: 2 data accesses in 10 instructions.
#[rustfmt::skip]
const PROGRAM: [u32; 11] = [
    0x02d2_82b3, // turn: mul  t0, t0, a3
    0x0012_8293, //       addi t0, t0, 1
    0x0202_d313, //       srli t1, t0, 32
    0x00b3_7333, //       and  t1, t1, a1
    0x00a3_0333, //       add  t1, t1, a0
    0x0003_3383, //       ld   t2, 0(t1)
    0x0077_0733, //       add  a4, a4, t2
    0x00e3_3023, //       sd   a4, 0(t1)
    0xfff6_0613, //       addi a2, a2, -1
    0xfc06_1ee3, //       bne  a2, zero, turn
    0x0010_0073, //       ebreak
];

/// One mapping with huge pages, and a check of its bounds.
struct Flat(Block);

impl Flat {
    #[inline(always)]
    fn at<const N: usize>(&mut self, address: u64) -> Result<&mut [u8; N], u64> {
        let offset = address.wrapping_sub(CODE) as usize;
        if offset > self.0.size() - 8 {
            return Err(address);
        }
        // SAFETY: a word from the offset on lies in the block, which is borrowed.
        Ok(unsafe { &mut *self.0.as_raw().add(offset).cast() })
    }
}

impl Bus for Flat {
    type Error = u64;

    fn fetch(&mut self, address: u64) -> Result<u32, u64> {
        self.at(address).map(|bytes| u32::from_le_bytes(*bytes))
    }

    fn load_byte(&mut self, address: u64) -> Result<u8, u64> {
        self.at(address).map(|&mut [byte]| byte)
    }

    fn load_word(&mut self, address: u64) -> Result<u64, u64> {
        self.at(address).map(|bytes| u64::from_le_bytes(*bytes))
    }

    fn store_byte(&mut self, address: u64, value: u8) -> Result<(), u64> {
        self.at(address).map(|bytes| *bytes = [value])
    }

    fn store_word(&mut self, address: u64, value: u64) -> Result<(), u64> {
        self.at(address).map(|bytes| *bytes = value.to_le_bytes())
    }
}

impl Bus for Memory {
    type Error = Error;

    #[inline]
    fn fetch(&mut self, address: u64) -> Result<u32, Error> {
        Memory::fetch(self, address)
    }

    #[inline]
    fn load_byte(&mut self, address: u64) -> Result<u8, Error> {
        self.load(address)
    }

    #[inline]
    fn load_word(&mut self, address: u64) -> Result<u64, Error> {
        self.load(address)
    }

    #[inline]
    fn store_byte(&mut self, address: u64, value: u8) -> Result<(), Error> {
        self.store(address, value)
    }

    #[inline]
    fn store_word(&mut self, address: u64, value: u64) -> Result<(), Error> {
        self.store(address, value)
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the first arm's time for each of its `items`, and the others' as multiples of it. The arms of a round must
/// give the same result.
fn print_row(name: &str, items: u64, arms: &mut [&mut dyn FnMut() -> u64]) {
    let mut round = || {
        let timed = |arm: &mut &mut dyn FnMut() -> u64| {
            let start = Instant::now();
            (arm(), start.elapsed().as_secs_f64())
        };
        let (results, seconds): (Vec<u64>, Vec<f64>) = arms.iter_mut().map(timed).unzip();
        assert!(results.iter().all(|&result| result == results[0]), "{name}: the arms disagree: {results:x?}");
        seconds
    };
    round();
    let rounds: Vec<Vec<f64>> = (0..ROUNDS).map(|_| round()).collect();
    print!("| {name} | {:.2} ns |", median(rounds.iter().map(|round| round[0]).collect()) * 1e9 / items as f64);
    for arm in 1..rounds[0].len() {
        print!(" {:.2}x |", median(rounds.iter().map(|round| round[arm] / round[0]).collect()));
    }
    println!();
}

fn memory(window_bytes: u64) -> Memory {
    let mut options = Options::default();
    options.window = CODE..CODE + window_bytes;
    Memory::with_options(options).expect("a memory")
}

/// Loads the program and writes a word in each page of `data_bytes`.
fn loaded<B: Bus<Error: std::fmt::Debug>>(mut bus: B, data_bytes: u64) -> B {
    let code = (CODE..).zip(PROGRAM.map(u32::to_le_bytes).into_iter().flatten());
    code.into_iter().try_for_each(|(address, byte)| bus.store_byte(address, byte)).expect("the code");
    (DATA..DATA + data_bytes).step_by(PAGE_SIZE).try_for_each(|at| bus.store_word(at, at)).expect("the data");
    bus
}

/// An arm that goes on with the program for [`TURNS`], and gives its sum.
fn interpreter(mut bus: impl Bus<Error: std::fmt::Debug>, data_bytes: u64) -> impl FnMut() -> u64 {
    let mut registers = [0; 32];
    move || {
        registers[10..14].copy_from_slice(&[DATA, data_bytes - 8, TURNS, 6_364_136_223_846_793_005]);
        assert_eq!(cpu::run(&mut bus, CODE, &mut registers).expect("no fault"), Stop::Break);
        registers[14]
    }
}

fn interpreting() {
    println!("| Data | Flat mapping, an instruction | Window | Window, rights and a checkpoint | No window |");
    println!("| --- | --- | --- | --- | --- |");
    for (name, bytes) in [("8 KiB", 8 << 10), ("64 MiB", 64 << 20), ("512 MiB", 512 << 20)] {
        let ram_bytes = (PAGE + bytes).next_multiple_of(2 << 20);
        let block = Mapper::default().block(Purpose::Guest, ram_bytes as usize, Thp::Madvise).expect("a mapping");
        let flat = loaded(Flat(block), bytes);
        if smaps::usage(&[flat.0.range()]).expect("smaps")[0].huge_bytes < bytes {
            eprintln!("{name}: the flat mapping did not get huge pages, so it is slower than it should be");
        }
        let mut guarded = loaded(memory(ram_bytes), bytes);
        guarded.protect(CODE..DATA, Rights::READ | Rights::EXECUTE).expect("rights");
        guarded.protect(DATA.., Rights::READ | Rights::WRITE).expect("rights");
        guarded.checkpoint();
        print_row(
            name,
            10 * TURNS,
            &mut [
                &mut interpreter(flat, bytes),
                &mut interpreter(loaded(memory(ram_bytes), bytes), bytes),
                &mut interpreter(guarded, bytes),
                &mut interpreter(loaded(memory(0), bytes), bytes),
            ],
        );
    }
}

const RESET_BYTES: u64 = 64 << 20;
const RESETS: u64 = 2000;

/// An arm that gives `run` the offsets of 16 pages, [`RESETS`] times: always the same ones, or others each time.
fn on_16_pages(are_same: bool, mut run: impl FnMut([u64; 16])) -> impl FnMut() -> u64 {
    let mut state = 0u64;
    move || {
        for _ in 0..RESETS {
            state = if are_same { 0 } else { state };
            run(std::array::from_fn(|_| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (state >> 32) % (RESET_BYTES / PAGE) * PAGE
            }));
        }
        state
    }
}

fn resetting() {
    println!(
        "| Pages | Copying 16 | A store to each, and a reset | 4 stores | 16 stores |\n| --- | --- | --- | --- | --- |"
    );
    for (name, are_same) in [("the same each time", true), ("others each time", false)] {
        let [mut live, mut saved] =
            [(); 2].map(|()| Mapper::default().block(Purpose::Guest, RESET_BYTES as usize, Thp::Madvise).expect("RAM"));
        saved.fill(1);
        let copy = |offsets: [u64; 16]| {
            for offset in offsets.map(|offset| offset as usize) {
                live[offset..][..PAGE_SIZE].copy_from_slice(&saved[offset..][..PAGE_SIZE]);
            }
            black_box(&mut live);
        };
        let dirty_and_reset = |stores: u64| {
            let mut memory = loaded(memory(0), RESET_BYTES);
            memory.checkpoint();
            on_16_pages(are_same, move |offsets| {
                for offset in offsets {
                    (0..stores).for_each(|word| memory.store(DATA + offset + 8 * word, word + 1).expect("a store"));
                }
                memory.reset().expect("a reset");
            })
        };
        let [mut one, mut few, mut many] = [1, 4, 16].map(dirty_and_reset);
        print_row(name, RESETS, &mut [&mut on_16_pages(are_same, copy), &mut one, &mut few, &mut many]);
    }
}

fn resident_bytes() -> f64 {
    let statm = std::fs::read_to_string("/proc/self/statm").expect("statm");
    let pages: f64 = statm.split(' ').nth(1).and_then(|field| field.parse().ok()).expect("a number");
    pages * faultline_host::page_size() as f64
}

fn starting_small() {
    const MEMORIES: usize = 1000;
    let (before, mut seconds) = (resident_bytes(), Vec::new());
    let make = |_| {
        let start = Instant::now();
        let mut memory = Memory::new().expect("a memory");
        memory.store(DATA, 1u64).expect("a store");
        seconds.push(start.elapsed().as_secs_f64());
        memory
    };
    let memories: Vec<Memory> = (0..MEMORIES).map(make).collect();
    let kib = (resident_bytes() - before) / 1024.0 / memories.len() as f64;
    println!("A memory that holds one word: {kib:.0} KiB resident, made in {:.1} µs\n", median(seconds) * 1e6);

    println!("| A guest's whole life | No window | A window of 4 MiB | Of 1 GiB |\n| --- | --- | --- | --- |");
    for pages in [4, 40] {
        let life = |window_bytes: u64| {
            move || {
                for _ in 0..200 {
                    // Code and data at the bottom, and a stack at the top.
                    let mut memory = loaded(memory(window_bytes), (pages - 2) * PAGE);
                    memory.store(CODE + window_bytes.max(4 << 20) - 8, 1u64).expect("a store");
                }
                0
            }
        };
        print_row(&format!("{pages} pages"), 200, &mut [&mut life(0), &mut life(4 << 20), &mut life(1 << 30)]);
    }
}

/// A prover's segments of a million random accesses to 256 MiB, which meet nearly every page.
fn tracking() {
    const BYTES: u64 = 256 << 20;
    println!("| Segments | Untracked, an access | Tracked |\n| --- | --- | --- |");
    for (name, window_bytes, loads) in
        [("stores, window", PAGE + BYTES, false), ("stores", 0, false), ("loads and stores", 0, true)]
    {
        let segment = |is_tracked: bool| {
            let (mut memory, mut state) = (loaded(memory(window_bytes), BYTES), 1u64);
            is_tracked.then(|| memory.track_pages());
            move || {
                let mut sum = 0u64;
                for turn in 0..TURNS {
                    state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                    let address = DATA + (state >> 20) % BYTES / 8 * 8;
                    match loads && turn % 2 == 0 {
                        true => sum ^= memory.load::<u64>(address).expect("a load"),
                        false => memory.store(address, state).expect("a store"),
                    }
                }
                black_box(memory.take_dirty_pages().chain(memory.take_read_pages()).sum::<u64>());
                sum
            }
        };
        print_row(name, TURNS, &mut [&mut segment(false), &mut segment(true)]);
    }
}

/// Takes the right to write from every other page of a window, in a scattered order.
fn protecting() {
    const CALLS: u64 = 64_000;
    println!("| `protect` | A call, up to 1,000 pages | 16,000 | 64,000 |\n| --- | --- | --- | --- |");
    let up_to = |pages: u64| {
        move || {
            for _ in 0..CALLS / pages {
                let mut memory = memory(1 << 30);
                for at in (0..pages).map(|index| CODE + index * 7919 % pages * 2 * PAGE) {
                    memory.protect(at..at + PAGE, Rights::READ | Rights::EXECUTE).expect("rights");
                }
            }
            0
        }
    };
    print_row("in a window", CALLS, &mut [&mut up_to(1000), &mut up_to(16_000), &mut up_to(64_000)]);
}

/// What the kernel holds for 256 MiB of written pages, which fill their regions in turn.
fn sizes() {
    const PAGES: u64 = 1 << 16;
    println!("| Pages in a region | Resident, without dense regions | With |\n| --- | --- | --- |");
    for each in [1, 256, 272, 512] {
        let [without, with] = [false, true].map(|dense_regions| {
            let mut options = Options::default();
            options.dense_regions = dense_regions;
            let mut memory = Memory::with_options(options).expect("a memory");
            let pages = (0..each).flat_map(|page| (0..PAGES / each).map(move |region| 512 * region + page));
            pages.for_each(|page| memory.store(page * PAGE, 1u8).expect("a store"));
            smaps::usage(&memory.ranges()).expect("smaps").iter().map(|usage| usage.resident_bytes).sum::<u64>() as f64
        });
        println!("| {each} | {:.0} MiB | {:.2}x |", without / f64::from(1 << 20), with / without);
    }
}

/// Those of embive's test programs that can run again in the same memory.
fn racing_embive() {
    const RUNS: u64 = 200;
    fn arm(mut memories: Vec<impl embive::interpreter::memory::Memory>) -> impl FnMut() -> u64 {
        move || {
            for memory in &mut memories {
                (0..RUNS).for_each(|_| assert_eq!(embive_adapter::run(memory), Some(0)));
            }
            0
        }
    }
    let passes_again = |ram: &Vec<u8>| {
        let mut ram = ram.clone();
        (0..RUNS).all(|_| embive_adapter::run(&mut SliceMemory::new(&[], &mut ram)) == Some(0))
    };
    let mut rams: Vec<_> = embive_adapter::programs().into_iter().map(|(_, ram)| ram).filter(passes_again).collect();
    let [mut paged, mut window] =
        [false, true].map(|has_window| arm(rams.iter().map(|ram| Adapter::new(ram, has_window)).collect()));
    let (name, runs) = (format!("{} programs", rams.len()), RUNS * rams.len() as u64);
    let mut own = arm(rams.iter_mut().map(|ram| SliceMemory::new(&[], ram)).collect());
    println!("| embive | Its own slice, a run | Window | No window |\n| --- | --- | --- | --- |");
    print_row(&name, runs, &mut [&mut own, &mut window, &mut paged]);
}

fn main() {
    let parts: [(&str, fn()); 7] = [
        ("start", starting_small),
        ("interpret", interpreting),
        ("reset", resetting),
        ("track", tracking),
        ("protect", protecting),
        ("size", sizes),
        ("embive", racing_embive),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    for (_, part) in parts.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name)) {
        part();
        println!();
    }
}
