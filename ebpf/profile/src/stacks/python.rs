//! The Python frames that the probes have read, until the native stacks that they go with are unwound.

use std::collections::{BTreeMap, HashMap};

use faultline_ebpf::records::{FL_PYTHON_CODE_SLOTS, fl_python_stack, fl_python_text};
use faultline_ebpf::{PythonReader, PythonRecord};
use faultline_symbols::{PythonCode, PythonStack, Scripts};

/// The kernel times a sample and runs its program within one interrupt, in either order.
const SAMPLE_SKEW_NS: u64 = 200_000;
/// How long frames wait for their stack, and how long code outlasts its slot. The first calls of a running process
/// stay in their ring for as long as it takes to read the kernel's symbols.
const PATIENCE_NS: u64 = 10_000_000_000;
/// At most this many records are taken at a time, so that a program that never pauses cannot keep the sampler here.
const MOST_TAKEN: usize = 1 << 14;

/// Which stack frames go with.
#[derive(Clone, Copy)]
pub(super) enum Taken {
    /// One that the probes took at just this time.
    ByProbes { pid: u32, time_ns: u64 },
    /// A sample of this thread at about this time.
    BySampler { tid: u32, time_ns: u64 },
}

#[derive(Default)]
pub(super) struct PythonFrames {
    pub(super) reader: Option<PythonReader>,
    pub(super) scripts: Scripts,
    /// By whether it is a sample's, its thread if so and else its process, and its time.
    waiting: BTreeMap<(bool, u32, u64), PythonStack>,
    /// As the probes have them. They send code again once it has lost its slot.
    slots: HashMap<u64, u64>,
    /// The code that has lost its slot, and when.
    displaced: HashMap<u64, u64>,
    read_ns: u64,
}

impl PythonFrames {
    /// Takes what the probes have written.
    pub(super) fn refill(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        let old_ns = std::mem::replace(&mut self.read_ns, faultline_host::now_ns()).saturating_sub(PATIENCE_NS);
        self.waiting.retain(|&(_, _, time_ns), _| time_ns >= old_ns);
        self.displaced.extract_if(|_, time_ns| *time_ns < old_ns).for_each(|(id, _)| self.scripts.remove(id));
        for record in std::iter::from_fn(|| reader.pop()).take(MOST_TAKEN) {
            match record {
                PythonRecord::Stack(stack) => {
                    let task = if stack.tid == 0 { stack.pid } else { stack.tid };
                    self.waiting.insert((stack.tid != 0, task, stack.time_ns), frames(&stack));
                }
                PythonRecord::Code(code, line_table) => {
                    let before = self.slots.insert(code.id % u64::from(FL_PYTHON_CODE_SLOTS), code.id);
                    self.displaced.extend(before.map(|id| (id, self.read_ns)));
                    self.displaced.remove(&code.id);
                    let (name, file) = (text(&code.name), text(&code.file));
                    self.scripts.add(code.id, PythonCode { name, file, first_line: code.first_line, line_table });
                }
            }
        }
    }

    pub(super) fn take(&mut self, taken: Taken) -> Option<PythonStack> {
        let key = match taken {
            Taken::ByProbes { pid, time_ns } => (false, pid, time_ns),
            Taken::BySampler { tid, time_ns } => {
                let near = (true, tid, time_ns.saturating_sub(SAMPLE_SKEW_NS))..(true, tid, time_ns + SAMPLE_SKEW_NS);
                *self.waiting.range(near).map(|(key, _)| key).min_by_key(|key| key.2.abs_diff(time_ns))?
            }
        };
        self.waiting.remove(&key)
    }
}

fn frames(stack: &fl_python_stack) -> PythonStack {
    let (on_c_stack, frames): (Vec<_>, _) = (stack.frames.iter().take(stack.depth as usize))
        .map(|frame| (frame.code, frame.offset))
        .partition(|&(code, _)| code == 0);
    let c_frame = Some(stack.c_frame).filter(|&address| address != 0);
    PythonStack { c_frame: c_frame.or(on_c_stack.first().map(|&(_, address)| address)), frames }
}

/// Python keeps a text as code points of one, two or four bytes each.
fn text(text: &fl_python_text) -> String {
    let points = text.data[..text.bytes as usize].chunks(text.width.clamp(1, 4) as usize);
    let point = |bytes: &[u8]| bytes.iter().rev().fold(0, |high, &byte| high << 8 | u32::from(byte));
    points.map(|bytes| char::from_u32(point(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}
