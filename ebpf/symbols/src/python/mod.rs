//! Names for the frames of Python, and their place among a thread's native frames.

mod lines;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use faultline_host::lock;

use crate::binary::{Binary, Place};
use crate::symbols::Symbol;
use crate::{Registers, Space, UnwindCache};

/// Past this many, further lines stay nameless.
const MOST_LINES: usize = 1 << 18;

/// A code object: a function, a class's body or a module.
pub struct PythonCode {
    /// Its `co_qualname`.
    pub name: String,
    /// Its `co_filename`.
    pub file: String,
    /// Its `co_firstlineno`.
    pub first_line: u32,
    /// Its `co_linetable`, or the start of that.
    pub line_table: Vec<u8>,
}

/// A thread's Python frames at one moment.
pub struct PythonStack {
    /// An address in the innermost native frame of the interpreter's loop.
    pub c_frame: Option<u64>,
    /// Innermost first: the id of the code, and the offset of the instruction in bytes.
    pub frames: Vec<(u64, u64)>,
}

/// The lines that have been seen, by number. Line 0 is nameless.
#[derive(Default)]
pub(crate) struct ScriptLines(Mutex<Vec<Symbol>>);

impl ScriptLines {
    pub(crate) fn symbol(&self, number: u64) -> Option<Symbol> {
        lock(&self.0).get((number as usize).checked_sub(1)?).cloned()
    }

    fn add(&self, symbol: Symbol) -> u64 {
        let mut lines = lock(&self.0);
        lines.push(symbol);
        lines.len() as u64
    }
}

/// The Python code of all processes. A line is the same place in each of them.
pub struct Scripts {
    binary: Arc<Binary>,
    /// By id, each with the numbers of the offsets that were asked for.
    codes: HashMap<u64, (PythonCode, HashMap<u64, u64>)>,
    numbers: HashMap<Symbol, u64>,
}

impl Default for Scripts {
    fn default() -> Self {
        Self { binary: Arc::new(Binary::of_scripts()), codes: HashMap::new(), numbers: HashMap::new() }
    }
}

impl Scripts {
    /// Takes in the code that stacks will refer to as `id`.
    pub fn add(&mut self, id: u64, code: PythonCode) {
        self.codes.insert(id, (code, HashMap::new()));
    }

    /// Lets go of code that no stack will refer to any more.
    pub fn remove(&mut self, id: u64) {
        self.codes.remove(&id);
    }

    /// The native calls that the interpreter's loop has made, and then the Python frames, innermost first. Native
    /// frames further out are mostly the interpreter calling itself, and are left off.
    pub fn unwind(
        &mut self,
        python: &PythonStack,
        space: &Space,
        (registers, stack): (&Registers, &[u8]),
        time_ns: u64,
        cache: &mut UnwindCache,
    ) -> Vec<Place> {
        // Cut off inside the loop's frame, the stack unwinds up to that frame and no further.
        let inner = python.c_frame.and_then(|address| stack.get(..address.checked_sub(registers.sp)? as usize));
        let (mut places, _) = space.unwind(registers, inner.unwrap_or(stack), &[], time_ns, cache);
        places.pop_if(|last| inner.is_some() && last.binary.name.contains("python"));
        for &(code, offset) in &python.frames {
            places.push(Place { binary: self.binary.clone(), address: self.number(code, offset).unwrap_or(0) });
        }
        places
    }

    fn number(&mut self, id: u64, offset: u64) -> Option<u64> {
        let (code, known) = self.codes.get_mut(&id)?;
        if let Some(&number) = known.get(&offset) {
            return Some(number);
        }
        let line = lines::line_at(&code.line_table, code.first_line, offset);
        let symbol = Symbol { function: code.name.clone(), file: Some(code.file.clone()), line };
        let number = match self.numbers.get(&symbol) {
            Some(&number) => number,
            None if self.numbers.len() >= MOST_LINES => return None,
            None => {
                let number = self.binary.script_lines()?.add(symbol.clone());
                *self.numbers.entry(symbol).or_insert(number)
            }
        };
        known.insert(offset, number);
        Some(number)
    }
}
