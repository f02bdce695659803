//! Gives the probes the threads of processes that are already running.

use std::collections::HashSet;

use faultline_ebpf::{ProbeError, Session, Start};
use faultline_process::{Members, tasks};

use super::{may_watch, sample};
use crate::ProfileError;
use crate::error::explain;
use crate::tools::Tools;

pub(super) struct Enrolment {
    members: Members,
    /// The members that could not be enrolled. Each is counted once.
    refused: HashSet<u32>,
    /// The measured processes that the last list lacked.
    absent: HashSet<u32>,
}

impl Enrolment {
    pub(super) fn of(members: Members) -> Self {
        Self { members, refused: HashSet::new(), absent: HashSet::new() }
    }

    /// Enrols all that there is now.
    pub(super) fn begin(&mut self, session: &Session, tools: &Tools) -> Result<(), ProfileError> {
        // A thread that is not enrolled yet can start another, so look until there is nothing new.
        let mut tried = HashSet::new();
        while self.enrol(self.members.list(), &mut tried, Start::Now, session, tools)? {}
        Ok(())
    }

    /// Enrols the processes that have come into a cgroup from outside, and lets go of those that have left it.
    pub(super) fn keep_up(&mut self, session: &Session, tools: &Tools) {
        let (slots, listed) = (session.slots(), HashSet::<u32>::from_iter(self.members.list()));
        // A process is no longer listed once it has begun to exit, so one list is not enough to tell.
        let absent = slots.iter().filter(|slot| !slot.has_ended() && !listed.contains(&slot.ids().0));
        absent.clone().filter(|slot| self.absent.contains(&slot.ids().0)).for_each(|slot| session.retire(*slot));
        self.absent = absent.map(|slot| slot.ids().0).collect();
        self.refused.retain(|pid| listed.contains(pid));

        let known: HashSet<u32> = session.slots().iter().map(|slot| slot.ids().0).collect();
        let (new, mut tried): (Vec<u32>, _) = (listed.difference(&known).copied().collect(), HashSet::new());
        while !new.is_empty() && self.enrol(new.clone(), &mut tried, Start::AtBirth, session, tools).unwrap_or(false) {}
    }

    /// Enrols the threads of `pids` that have not been `tried`, and says whether there were any.
    fn enrol(
        &mut self,
        pids: Vec<u32>,
        tried: &mut HashSet<u32>,
        start: Start,
        session: &Session,
        tools: &Tools,
    ) -> Result<bool, ProfileError> {
        let mut slots = session.slots().len();
        tried.extend(session.slots().iter().map(|slot| slot.ids().1));
        let mut found_any = false;
        for pid in pids {
            let new: Vec<u32> =
                tasks::threads(pid).unwrap_or_default().into_iter().filter(|&tid| tried.insert(tid)).collect();
            if new.is_empty() || self.refused.contains(&pid) {
                continue;
            }
            found_any = true;
            if !may_watch(pid) {
                self.refused.insert(pid);
                new.iter().for_each(|_| tools.lose_thread("it belongs to another user"));
                continue;
            }
            sample(tools, pid, crate::stacks::Start::Now);
            for tid in new {
                match session.enrol(tid, start) {
                    Ok(_) => slots += 1,
                    Err(ProbeError::Gone) => {}
                    Err(error) if slots == 0 && start == Start::Now => return Err(ProfileError::Probes(error)),
                    // It was born of an enrolled thread since the list was made.
                    Err(ProbeError::Taken) => {}
                    Err(error) => {
                        self.refused.insert(pid);
                        tools.lose_thread(&explain(&error));
                    }
                }
            }
        }
        Ok(found_any)
    }
}
