//! A command's faults, added up for each mapping and each file.

use std::collections::HashSet;

use aya::maps::{HashMap, MapData};

use crate::Session;
use crate::records::{FL_AREA_ANONYMOUS, FL_AREA_HEAP, FL_AREA_STACK, fl_file, fl_mapping_key, fl_path};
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
        let mappings = lock(&self.probes.mappings);
        let ours = mappings.iter().flatten().filter(|(key, _)| key.0.session == self.index);
        ours.map(|(Plain(key), Plain(tally))| MappingFaults {
            tid: key.tid,
            object: self.object(&key),
            bytes: key.bytes,
            count: tally.count,
            ns: tally.ns,
        })
        .collect()
    }

    /// The faults on the `most` costliest files. Those on swap are under [`MappedObject::Anonymous`].
    pub fn file_faults(&self, most: usize) -> Vec<(MappedObject, fl_file)> {
        let files = lock(&self.probes.files);
        let mut ours: Vec<_> = files.iter().flatten().filter(|(key, _)| key.0.session == self.index).collect();
        ours.sort_by_key(|(_, Plain(file))| std::cmp::Reverse(file.ns + file.asleep_ns));
        ours.into_iter().take(most).map(|(Plain(key), Plain(file))| (self.object(&key), file)).collect()
    }

    fn object(&self, key: &fl_mapping_key) -> MappedObject {
        let path = || lock(&self.probes.paths).get(&key.object, 0).map(|path| join(&path.0));
        match u32::try_from(key.object) {
            Ok(FL_AREA_ANONYMOUS) => MappedObject::Anonymous,
            Ok(FL_AREA_HEAP) => MappedObject::Heap,
            Ok(FL_AREA_STACK) => MappedObject::Stack,
            _ => MappedObject::File(path().unwrap_or_default()),
        }
    }

    pub(crate) fn forget_mappings(&self) {
        let mut in_use = self.forget(&mut lock(&self.probes.mappings));
        in_use.extend(self.forget(&mut lock(&self.probes.files)));
        if !self.settings.foreign {
            return;
        }
        let mut paths = lock(&self.probes.paths);
        for unused in paths.keys().flatten().filter(|object| !in_use.contains(object)).collect::<Vec<_>>() {
            let _ = paths.remove(&unused);
        }
    }

    /// Takes the session's entries out of `map`, and gives the objects of the others.
    fn forget<T: aya::Pod>(&self, map: &mut HashMap<MapData, Plain<fl_mapping_key>, T>) -> HashSet<u64> {
        let (ours, others): (Vec<_>, Vec<_>) = map.keys().flatten().partition(|key| key.0.session == self.index);
        ours.iter().for_each(|key| _ = map.remove(key));
        others.iter().map(|key| key.0.object).collect()
    }
}

fn join(path: &fl_path) -> String {
    let names = path.names.iter().rev().filter_map(|name| name.split(|&byte| byte == 0).next());
    names.filter(|name| !name.is_empty()).fold(String::new(), |path, name| path + "/" + &String::from_utf8_lossy(name))
}
