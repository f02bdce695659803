//! Direct-mapped caches of pages, of several sizes at once.

const ENTRIES: [usize; 7] = [1, 16, 64, 256, 1024, 4096, 65536];
/// Where the tags of each size start, and where they all end.
const STARTS: [usize; ENTRIES.len() + 1] = {
    let (mut starts, mut size) = ([0; ENTRIES.len() + 1], 0);
    while size < ENTRIES.len() {
        starts[size + 1] = starts[size] + ENTRIES[size];
        size += 1;
    }
    starts
};

pub(super) struct SoftwareTlbs {
    tags: Box<[u64; STARTS[ENTRIES.len()]]>,
    misses: [u64; ENTRIES.len()],
}

impl SoftwareTlbs {
    /// Pages must be longer than a byte.
    pub(super) fn new() -> Self {
        let tags = vec![u64::MAX; STARTS[ENTRIES.len()]].try_into().expect("it has that length");
        Self { tags, misses: [0; ENTRIES.len()] }
    }

    #[inline(always)]
    pub(super) fn look_up(&mut self, page: u64) {
        for size in 0..ENTRIES.len() {
            let tag = &mut self.tags[STARTS[size] + page as usize % ENTRIES[size]];
            let is_miss = std::mem::replace(tag, page) != page;
            self.misses[size] += u64::from(is_miss);
            // A larger one holds all that a smaller one does. The first misses too often for a branch to be foreseen.
            if size > 0 && !is_miss {
                return;
            }
        }
    }

    /// The entries and the misses of each.
    pub(super) fn misses(&self) -> impl Iterator<Item = (u64, u64)> {
        ENTRIES.map(|entries| entries as u64).into_iter().zip(self.misses)
    }
}
