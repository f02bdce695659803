//! Puts back the function that left the stack by a tail call.
//!
//! An optimizing compiler turns `return malloc(n)` into a jump, and the function that asks for the memory then has no
//! frame. Its caller's `call` instruction still names it.

use std::collections::HashMap;
use std::ops::Range;

use crate::arch;
use crate::binary::Place;

/// A longer function is not searched for its jump.
const MOST_CODE_BYTES: u64 = 4096;

#[derive(Default)]
pub(crate) struct TailCalls {
    /// By the place of a call.
    callees: HashMap<(u64, u64), Option<Callee>>,
}

struct Callee {
    function: Range<u64>,
    /// Where it jumps to another function.
    jump: u64,
}

impl TailCalls {
    /// `places`, innermost first, and between each two the function that the outer one called if that is not the inner.
    pub(crate) fn restore(&mut self, places: &[Place]) -> Vec<Place> {
        let mut restored: Vec<Place> = places.iter().take(1).cloned().collect();
        for [inner, call] in places.array_windows() {
            if let Some(Callee { function, jump }) = self.callees.entry(call.key()).or_insert_with(|| callee(call))
                && (inner.binary.id != call.binary.id || !function.contains(&inner.address))
            {
                restored.push(Place { binary: call.binary.clone(), address: *jump });
            }
            restored.push(call.clone());
        }
        restored
    }
}

/// Where the function has no jump out of it or several, its first line stands for it.
fn callee(call: &Place) -> Option<Callee> {
    let (binary, returns_to) = (&call.binary, call.address.checked_add(1)?);
    let symbols = binary.symbols()?;
    let instruction = returns_to.checked_sub(arch::BRANCH_BYTES as u64)?;
    let target = arch::call_target(&binary.code_at(instruction, arch::BRANCH_BYTES as u64)?, instruction)?;
    let function = symbols.function_range(target).filter(|function| function.start == target)?;
    let code = binary.code_at(target, (function.end - target).min(MOST_CODE_BYTES))?;
    let leaves = |to: u64| !function.contains(&to) && binary.code_at(to, 0).is_some();
    let jumps = code.windows(arch::BRANCH_BYTES).zip(target..);
    let jumps: Vec<u64> =
        jumps.filter_map(|(code, at)| arch::jump_target(code, at).is_some_and(leaves).then_some(at)).collect();
    Some(Callee { function, jump: if let [only] = jumps[..] { only } else { target } })
}
