//! A command's faults, added up for each mapping.

use crate::Session;
use crate::records::{FL_AREA_ANONYMOUS, FL_AREA_HEAP, FL_AREA_STACK, fl_mapping_key, fl_path};
use faultline_host::lock;

/// A record as the key or value of an aya map.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Plain<T>(T);

// SAFETY: `bytemuck::Pod` promises what aya needs: no padding, and every bit pattern valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// What is behind a mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MappedObject {
    /// The memory that `brk` manages.
    Heap,
    /// The first thread's stack.
    Stack,
    /// Other anonymous memory.
    Anonymous,
    /// A file, with its path. That is empty if it could not be read, and lacks its start if it is very deep.
    File(String),
}

/// One thread's faults on the mappings of one object and about one size.
#[derive(Clone, Debug)]
pub struct MappingFaults {
    /// The thread.
    pub tid: u32,
    /// What is behind the mappings.
    pub object: MappedObject,
    /// Their size, rounded down by less than a sixteenth.
    pub bytes: u64,
    /// The faults.
    pub count: u64,
    /// What they added to a fault row.
    pub ns: u64,
}

impl Session {
    /// The faults so far, if the session adds them up by mapping.
    pub fn mapping_faults(&self) -> Vec<MappingFaults> {
        if !self.settings.by_mapping {
            return Vec::new();
        }
        let (mappings, paths) = (lock(&self.probes.mappings), lock(&self.probes.paths));
        let object = |key: &fl_mapping_key| match u32::try_from(key.object) {
            Ok(FL_AREA_ANONYMOUS) => MappedObject::Anonymous,
            Ok(FL_AREA_HEAP) => MappedObject::Heap,
            Ok(FL_AREA_STACK) => MappedObject::Stack,
            _ => MappedObject::File(paths.get(&key.object, 0).map(|path| join(&path.0)).unwrap_or_default()),
        };
        let ours = mappings.iter().flatten().filter(|(key, _)| key.0.session == self.index);
        ours.map(|(Plain(key), Plain(tally))| MappingFaults {
            tid: key.tid,
            object: object(&key),
            bytes: key.bytes,
            count: tally.count,
            ns: tally.ns,
        })
        .collect()
    }

    pub(crate) fn forget_mappings(&self) {
        if !self.settings.by_mapping {
            return;
        }
        let (mut mappings, mut paths) = (lock(&self.probes.mappings), lock(&self.probes.paths));
        let (ours, others): (Vec<_>, Vec<_>) = mappings.keys().flatten().partition(|key| key.0.session == self.index);
        for key in ours {
            // A path that several of the keys share is gone after the first.
            let _ = mappings.remove(&key);
            if others.iter().all(|other| other.0.object != key.0.object) {
                let _ = paths.remove(&key.0.object);
            }
        }
    }
}

fn join(path: &fl_path) -> String {
    let names = path.names.iter().rev().filter_map(|name| name.split(|&byte| byte == 0).next());
    names.filter(|name| !name.is_empty()).fold(String::new(), |path, name| path + "/" + &String::from_utf8_lossy(name))
}
