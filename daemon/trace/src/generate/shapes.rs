//! The shapes. Each is an endless loop, left through `?` when the workload is long enough.

use std::convert::Infallible;

use super::{PAGE, Shape, Workload};
use crate::access::{Access, mix};

pub(super) const VALUE_PAGES: u64 = (512 << 10) / PAGE;
const HEADER_WORDS: u64 = 64 / 8;
pub(super) const STORES_PER_VALUE: u64 = HEADER_WORDS + VALUE_PAGES - 1;

/// Gives `take` up to `length` accesses, for as long as it answers true.
pub(super) fn run(workload: &Workload, length: u64, take: impl FnMut(Access) -> bool) {
    let out = &mut Out { take, position: 0, length };
    let dice = Dice(mix(workload.seed));
    let None = match workload.shape {
        Shape::Fib => fib(out, dice),
        Shape::Exec => exec(out, dice, workload.pages()),
        Shape::Scatter => scatter(out, dice, workload.pages()),
        Shape::Touch => touch(out, dice, workload),
        Shape::Edges => edges(out, dice),
        Shape::KeyValue => key_value(out, dice, workload.pages().div_ceil(VALUE_PAGES)),
    };
}

struct Out<F> {
    take: F,
    position: u64,
    length: u64,
}

impl<F: FnMut(Access) -> bool> Out<F> {
    #[inline(always)]
    fn put(&mut self, access: Access) -> Option<()> {
        self.position += 1;
        (self.position <= self.length && (self.take)(access)).then_some(())
    }

    /// A load, or a store of the value that a reader would make up for it.
    #[inline(always)]
    fn access(&mut self, is_store: bool, address: u64, width: u8) -> Option<()> {
        let store = Access::store(address, width, mix(self.position + 1));
        self.put(if is_store { store } else { Access::load(address, width) })
    }
}

/// Random numbers that no update of a library can change.
struct Dice(u64);

impl Dice {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        mix(mix(self.0))
    }

    fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.word()) * u128::from(bound)) >> 64) as u64
    }

    fn percent(&mut self, chance: u64) -> bool {
        self.below(100) < chance
    }
}

fn fib(out: &mut Out<impl FnMut(Access) -> bool>, mut dice: Dice) -> Option<Infallible> {
    const LOOP_BYTES: u64 = 24;
    let code = 0x1_0000 + 2 * dice.below((PAGE - LOOP_BYTES) / 2);
    let result = 0x3fff_f000 + 8 * dice.below(PAGE / 8);
    out.access(true, result, 8)?;
    loop {
        // Without this load the checksum would be zero, and prove nothing.
        out.access(false, result, 8)?;
        for _ in 0..5000 {
            (code..code + LOOP_BYTES).step_by(2).try_for_each(|address| out.put(Access::load(address, 2)))?;
        }
    }
}

/// One access of a loop's body, at an offset from the code, the stack frame or the heap object.
#[derive(Clone, Copy)]
struct LoopAccess {
    base: usize,
    offset: u64,
    width: u8,
    is_store: bool,
}

/// The chances below give the published profile of fast-mem's ExecBlock: 83% 2-byte loads, 7.5% stores, 35% page
/// transitions, 14,500 pages, and nine loads in ten on unwritten pages.
fn exec(out: &mut Out<impl FnMut(Access) -> bool>, mut dice: Dice, heap_pages: u64) -> Option<Infallible> {
    const CODE_PAGES: u64 = 200;
    const LOOPS: u64 = 3000;
    const HOT_LOOPS: u64 = 48;
    const HEAP: u64 = 0x2000_0000;
    const STACK: u64 = 0x1fff_8000;
    const OBJECT_BYTES: u64 = 256;

    let mut loop_body = || {
        let mut pc = 2 * dice.below(CODE_PAGES * PAGE / 2);
        let mut steps = Vec::new();
        for _ in 0..6 + dice.below(24) {
            // Most instructions take two fetches; compressed ones take one.
            for _ in 0..1 + u64::from(dice.percent(70)) {
                steps.push(LoopAccess { base: 0, offset: pc, width: 2, is_store: false });
                pc += 2;
            }
            if dice.percent(35) {
                let width = if dice.percent(85) { 8 } else { 1 };
                let offset = u64::from(width) * dice.below(OBJECT_BYTES / u64::from(width));
                steps.push(LoopAccess {
                    base: 1 + usize::from(dice.percent(45)),
                    offset,
                    width,
                    is_store: dice.percent(44),
                });
            }
        }
        steps
    };
    let loops: Vec<Vec<LoopAccess>> = (0..LOOPS).map(|_| loop_body()).collect();
    loop {
        let choice = if dice.percent(90) { HOT_LOOPS } else { LOOPS };
        let body = &loops[dice.below(choice) as usize];
        let reach = if dice.percent(30) { heap_pages } else { heap_pages.min(8) };
        let (page, object) = (HEAP + PAGE * dice.below(reach), dice.below(PAGE / OBJECT_BYTES));
        let frame = STACK + OBJECT_BYTES * dice.below(96);
        for turn in 0..1 + dice.below(12) {
            let bases = [0x1_0000, frame, page + (object + turn) * OBJECT_BYTES % PAGE];
            body.iter().try_for_each(|step| out.access(step.is_store, bases[step.base] + step.offset, step.width))?;
        }
    }
}

fn scatter(out: &mut Out<impl FnMut(Access) -> bool>, mut dice: Dice, pages: u64) -> Option<Infallible> {
    const ISLANDS: u64 = 64;
    // Each island lies in the lower half of its own 64th of the address space, on a 2 MiB border.
    let starts: Vec<u64> = (0..ISLANDS).map(|island| island << 58 | dice.below(1 << 36) << 21).collect();
    loop {
        let (page, bits) = (dice.below(pages), dice.word());
        let address = starts[(page % ISLANDS) as usize] + page / ISLANDS * PAGE + (bits & (PAGE - 8));
        out.access(bits & 1 == 1, address, 8)?;
    }
}

fn touch(out: &mut Out<impl FnMut(Access) -> bool>, mut dice: Dice, workload: &Workload) -> Option<Infallible> {
    let addresses = || (0..workload.pages()).map(|page| page * workload.stride * PAGE);
    loop {
        for address in addresses() {
            out.put(Access::store(address, 8, if workload.zeros { 0 } else { dice.word() | 1 }))?;
        }
        if workload.read_back {
            addresses().try_for_each(|address| out.put(Access::load(address, 8)))?;
        }
    }
}

fn edges(out: &mut Out<impl FnMut(Access) -> bool>, mut dice: Dice) -> Option<Infallible> {
    const REACH: u64 = 12;
    // Border 0 is both ends of the address space.
    let mut borders = vec![0, PAGE, 2 << 20, 1 << 31, 1 << 32, 1 << 48, 1 << 63];
    let round = borders.len() as u64;
    borders.extend((0..1000).map(|_| dice.word() / PAGE * PAGE));
    loop {
        let choice = if dice.percent(50) { round } else { borders.len() as u64 };
        let border = borders[dice.below(choice) as usize];
        let width = 1 << dice.below(4);
        let address = border.wrapping_sub(REACH).wrapping_add(dice.below(2 * REACH)).min(u64::MAX - (width - 1));
        out.put(match dice.below(10) {
            0 => Access::store(address, width as u8, 0),
            1..4 => Access::store(address, width as u8, dice.word()),
            _ => Access::load(address, width as u8),
        })?;
    }
}

fn key_value(out: &mut Out<impl FnMut(Access) -> bool>, mut dice: Dice, values: u64) -> Option<Infallible> {
    loop {
        for start in (0..values).map(|value| value * VALUE_PAGES * PAGE) {
            (0..HEADER_WORDS).try_for_each(|word| out.put(Access::store(start + 8 * word, 8, dice.word())))?;
            (1..VALUE_PAGES).try_for_each(|page| out.put(Access::store(start + page * PAGE, 8, 0)))?;
        }
    }
}
