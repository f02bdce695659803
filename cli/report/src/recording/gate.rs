//! What `diff` holds to a limit, and when a run was too disturbed for that.

use faultline_account::Row;
use faultline_account::text::duration;
use faultline_compare::Measure;

use super::reader::Recording;
use super::window::Window;

/// A run was busy if it waited for a CPU for this part of its CPU time, and for longer than a few wake-ups take.
const BUSY_WAIT: (u64, u64) = (20, 2_000_000);

impl Recording {
    /// The whole run's figure for `measure`, if it was measured.
    pub fn figure(&self, measure: Measure) -> Option<u64> {
        let all = self.all();
        match measure {
            Measure::Wall => all.summary().wall_ns(),
            Measure::Cpu => all.measurement.witness.cpu_ns,
            Measure::Faults => all.measurement.faults.rusage_count.or(all.measurement.faults.count),
            Measure::Memory => all.summary().peak_resident_bytes(),
        }
    }
}

/// A warning if the run called `name` competed for the CPUs.
pub(super) fn busy_warning(name: &str, Window { measurement, .. }: &Window<'_>) -> Option<String> {
    let (waited_ns, cpu_ns) = (measurement.account.get(&Row::Runqueue)?, measurement.witness.cpu_ns?);
    (waited_ns > (cpu_ns / BUSY_WAIT.0).max(BUSY_WAIT.1)).then(|| {
        format!(
            "{name} met a busy machine, or has more threads than CPUs: it waited {} for a CPU and ran for {}. Its wall \
             time says little; `faultline compare --fail-above` allows for noise",
            duration(waited_ns),
            duration(cpu_ns)
        )
    })
}
