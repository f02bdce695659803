//! Huge pages below the full size, which smaps does not show. Only the flags of a page's frame tell, and only root may
//! read those.

use faultline_account::{Mapping, MappingPurpose};
use procfs::process::{MemoryPageFlags, PageInfo, Process};
use procfs::{KPageFlags, PhysicalPageFlags};

/// The pages of a mapping that are looked up. A prime keeps the stride out of step with the huge pages.
const SAMPLES: u64 = 251;

/// The bytes of `mapping` that are in huge pages which no single page table entry maps, by a sample of its pages.
pub(super) fn estimate(mapping: &Mapping) -> Option<u64> {
    let addresses = mapping.addresses.clone().filter(|_| mapping.purpose != MappingPurpose::File)?;
    let (mut frames, mut pages) =
        (KPageFlags::new().ok()?, Process::new(mapping.pid?.cast_signed()).ok()?.pagemap().ok()?);
    let (mut present, mut huge) = (0, 0);
    for sample in 0..SAMPLES {
        let address = addresses.start + mapping.size_bytes / SAMPLES * sample;
        if let PageInfo::MemoryPage(page) = pages.get_info(address as usize / faultline_host::page_size()).ok()?
            && page.contains(MemoryPageFlags::PRESENT)
        {
            // Frame numbers read as zero without CAP_SYS_ADMIN.
            let frame = Some(page.get_page_frame_number()).filter(|frame| frame.0 != 0)?;
            present += 1;
            huge += u64::from(frames.get_info(frame).ok()?.contains(PhysicalPageFlags::THP));
        }
    }
    Some((mapping.resident_bytes * huge).checked_div(present)?.saturating_sub(mapping.huge_bytes))
}
