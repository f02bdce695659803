//! Named memories, which outlive their jobs. Each user has their own names.
//!
//! Whoever means to use a memory holds a [`Claim`] on its name. A name with no claim and no memory behind it is gone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use faultline_job::Spec;
use faultline_job::outcome::Tiers;
use faultline_memory::Memory;

use super::caller::User;
use super::refusal::{Refusal, Result};
use crate::api::{MemoryInfo, check_memory_name};
use faultline_host::lock;

const PER_USER: usize = 256;

type Key = (u32, String);

#[derive(Default)]
pub(super) struct Memories(Mutex<BTreeMap<Key, Name>>);

#[derive(Default)]
struct Name {
    /// Locked for as long as a job or a request uses it, so never on the thread that answers requests.
    memory: Arc<Mutex<Option<Memory>>>,
    claims: usize,
    /// The jobs among the claims.
    jobs: Vec<u64>,
    /// Whether it is being changed now.
    changing: bool,
    /// As of the last change; `None` while there is no memory.
    tiers: Option<Tiers>,
    dirty_pages: Option<u64>,
    partial: bool,
    partial_at_checkpoint: bool,
    /// The options that it was made with.
    spec: Spec,
}

impl Name {
    fn info(&self, (uid, name): &Key) -> MemoryInfo {
        let tiers = self.tiers.unwrap_or_default();
        let Self { partial, dirty_pages, .. } = *self;
        MemoryInfo { name: name.clone(), uid: *uid, jobs: self.jobs.clone(), partial, dirty_pages, tiers }
    }
}

impl Memories {
    /// Claims a name, whether or not there is a memory behind it yet.
    pub(super) fn claim(self: &Arc<Self>, uid: u32, name: &str) -> Result<Claim> {
        check_memory_name(name).map_err(Refusal::invalid)?;
        let (key, mut names) = ((uid, name.to_owned()), lock(&self.0));
        if !names.contains_key(&key) && names.keys().filter(|(owner, _)| *owner == uid).count() >= PER_USER {
            let reason = format!("a user may have {PER_USER} named memories; free one with `faultline memory drop`");
            return Err(Refusal::busy(reason));
        }
        let entry = names.entry(key.clone()).or_default();
        entry.claims += 1;
        Ok(Claim { memories: self.clone(), memory: entry.memory.clone(), key, job: OnceLock::new() })
    }

    pub(super) fn list(&self, user: User) -> Vec<MemoryInfo> {
        let names = lock(&self.0);
        let shown =
            |(key, name): &(&Key, &Name)| user.oversees(key.0) && (name.tiers.is_some() || !name.jobs.is_empty());
        names.iter().filter(shown).map(|(key, name)| name.info(key)).collect()
    }

    pub(super) fn count(&self) -> usize {
        lock(&self.0).values().filter(|name| name.tiers.is_some()).count()
    }

    /// The tiers of the memories that no job is running in. A running job shows its own.
    pub(super) fn tiers_at_rest(&self) -> Vec<Tiers> {
        let names = lock(&self.0);
        names.values().filter(|name| !name.changing || name.jobs.is_empty()).filter_map(|name| name.tiers).collect()
    }
}

/// The intent to use a named memory.
pub(super) struct Claim {
    memories: Arc<Memories>,
    key: Key,
    memory: Arc<Mutex<Option<Memory>>>,
    job: OnceLock<u64>,
}

impl Claim {
    pub(super) fn is_for_job(&self, id: u64) {
        self.job.get_or_init(|| id);
        self.name(|name| name.jobs.push(id));
    }

    pub(super) fn exists(&self) -> bool {
        self.name(|name| name.tiers.is_some())
    }

    pub(super) fn info(&self) -> MemoryInfo {
        self.name(|name| name.info(&self.key))
    }

    /// Notes the options of a memory that is being made.
    pub(super) fn is_made_with(&self, spec: &Spec) {
        self.name(|name| name.spec = spec.clone());
    }

    /// A remark on those options of a later job that come too late, since the memory keeps its own.
    pub(super) fn remark_on(&self, later: &Spec, spills: bool) -> Option<String> {
        let (own, unset) = (self.name(|name| name.spec.clone()), Spec::default());
        let options = [
            ("--hasher", ![own.hasher, unset.hasher].contains(&later.hasher)),
            ("--thp", ![own.thp, unset.thp].contains(&later.thp)),
            ("--prefault", later.prefault && !own.prefault),
            ("--cache", ![own.cache, unset.cache].contains(&later.cache)),
            ("--max-memory", ![own.max_memory, None].contains(&later.max_memory)),
            ("--resident", ![own.resident, None].contains(&later.resident)),
            ("--spill", spills),
        ];
        let ignored: Vec<_> = options.iter().filter(|(_, differs)| *differs).map(|(option, _)| *option).collect();
        let name = &self.key.1;
        (!ignored.is_empty()).then(|| {
            format!("{} had no effect: memory {name} keeps the options that it was made with", ignored.join(", "))
        })
    }

    /// Refuses while jobs run in the memory or wait to: an answer now would be neither before nor after them.
    pub(super) fn check_idle(&self) -> Result<()> {
        let Some(last) = self.name(|name| name.jobs.last().copied()) else { return Ok(()) };
        Err(Refusal::conflict(format!("memory {} is in use; first: faultline wait {last}", self.key.1)))
    }

    pub(super) fn missing(&self) -> Refusal {
        Refusal::missing(format!("there is no memory {}; `faultline memory list` shows yours", self.key.1))
    }

    /// Waits for the memory and lets `read` look at it. What was read is refused if the snapshot behind it changed.
    pub(super) fn read<T>(&self, read: impl FnOnce(&mut Memory) -> Result<T, faultline_memory::Error>) -> Result<T> {
        let mut slot = lock(&self.memory);
        let memory = slot.as_mut().ok_or_else(|| self.missing())?;
        read(memory).and_then(|value| memory.check_snapshot().map(|()| value)).map_err(Refusal::failed)
    }

    /// Waits for the memory and lets `change` make, alter or free it. If that fails, or gives what `is_partial`, a
    /// memory that is left is marked as partial. If it panics, the memory is freed.
    pub(super) fn change<T, E>(
        &self,
        change: impl FnOnce(&mut Option<Memory>) -> Result<T, E>,
        is_partial: impl FnOnce(&T) -> bool,
    ) -> Result<T, E> {
        let mut slot = lock(&self.memory);
        let mut taken = Taken { claim: self, memory: slot.take(), partial: true, slot: &mut slot };
        self.name(|name| name.changing = true);
        let result = change(&mut taken.memory);
        taken.partial = result.as_ref().map_or(true, is_partial);
        result
    }

    pub(super) fn checkpoint(&self) -> Result<()> {
        let set = |slot: &mut Option<Memory>| {
            slot.as_mut().ok_or_else(|| self.missing())?.checkpoint();
            self.name(|name| name.partial_at_checkpoint = name.partial);
            Ok(())
        };
        self.change(set, |()| false)
    }

    /// Goes back to the checkpoint, and so also undoes a job that failed since.
    pub(super) fn reset(&self) -> Result<()> {
        if self.read(|memory| Ok(memory.dirty_count()))?.is_none() {
            let name = &self.key.1;
            let reason = format!("memory {name} has no checkpoint; first: faultline memory checkpoint {name}");
            return Err(Refusal::conflict(reason));
        }
        let reset = |slot: &mut Option<Memory>| {
            slot.as_mut().ok_or_else(|| self.missing())?.reset().map_err(Refusal::failed)?;
            self.name(|name| name.partial = name.partial_at_checkpoint);
            Ok(())
        };
        self.change(reset, |()| false)
    }

    fn name<T>(&self, with: impl FnOnce(&mut Name) -> T) -> T {
        with(lock(&self.memories.0).get_mut(&self.key).expect("a claimed name stays"))
    }
}

/// A memory that is out of its slot to be changed.
struct Taken<'a> {
    claim: &'a Claim,
    slot: &'a mut Option<Memory>,
    memory: Option<Memory>,
    partial: bool,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        *self.slot = self.memory.take().filter(|_| !std::thread::panicking());
        let tiers = self.slot.as_ref().map(|memory| faultline_job::tiers([memory.usage()]));
        self.claim.name(|name| {
            name.dirty_pages = self.slot.as_ref().and_then(Memory::dirty_count);
            (name.changing, name.tiers, name.partial) =
                (false, tiers, tiers.is_some() && (name.partial || self.partial));
        });
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut names = lock(&self.memories.0);
        let Some(name) = names.get_mut(&self.key) else { return };
        name.claims -= 1;
        name.jobs.retain(|id| Some(id) != self.job.get());
        if name.claims == 0 && name.tiers.is_none() {
            names.remove(&self.key);
        }
    }
}
