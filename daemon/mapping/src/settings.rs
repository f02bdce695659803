//! The choices that a caller makes about a mapping.

/// What a mapping holds. Faults are charged by it, and caches keep purposes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Purpose {
    /// The guest's pages.
    Guest,
    /// Page tables and other bookkeeping.
    Table,
    /// Trace bytes that were read, decompressed or decoded.
    Buffer,
    /// A mapped trace file.
    Trace,
    /// A mapped snapshot file.
    Snapshot,
    /// Compressed guest pages.
    Pool,
}

impl Purpose {
    /// Every purpose, in the order of `purpose as usize`.
    pub const ALL: [Self; 6] = [Self::Guest, Self::Table, Self::Buffer, Self::Trace, Self::Snapshot, Self::Pool];

    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::Table => "table",
            Self::Buffer => "buffer",
            Self::Trace => "trace",
            Self::Snapshot => "snapshot",
            Self::Pool => "pool",
        }
    }
}

/// What to ask of the kernel about transparent huge pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Thp {
    /// Ask for them, with `MADV_HUGEPAGE`.
    #[default]
    Madvise,
    /// Refuse them, with `MADV_NOHUGEPAGE`.
    None,
    /// Give no advice: the host's mode decides.
    System,
    /// Give no advice, and make each huge page with `MADV_COLLAPSE` as it comes into use.
    Collapse,
}

/// Which caches keep freed blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum CacheMode {
    /// The whale cache, with the region cache behind it.
    #[default]
    Both,
    /// Blocks stay mapped and resident, then are unmapped.
    Whale,
    /// Blocks stay mapped, and return their pages.
    Region,
    /// Every block is mapped anew and unmapped when freed.
    Off,
}

impl CacheMode {
    pub(crate) fn whale(self) -> bool {
        matches!(self, Self::Both | Self::Whale)
    }

    pub(crate) fn region(self) -> bool {
        matches!(self, Self::Both | Self::Region)
    }
}
