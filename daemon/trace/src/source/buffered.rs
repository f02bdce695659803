//! Input by `read` calls of a chosen size.

use faultline_mapping::{Block, Mapper, Purpose, Thp};

use super::{Feed, LOOKAHEAD};
use crate::error::Result;

/// What fills the buffer: at least one byte a call, or none at the end.
pub(super) type Fetch = Box<dyn FnMut(&mut [u8]) -> Result<usize> + Send>;

pub(super) struct Buffered {
    fetch: Fetch,
    buffer: Block,
    filled: usize,
    read_size: usize,
}

impl Buffered {
    pub(super) fn new(fetch: Fetch, read_size: usize, mapper: &Mapper) -> Result<Self> {
        let buffer = mapper.block(Purpose::Buffer, LOOKAHEAD + read_size, Thp::System)?;
        Ok(Self { fetch, buffer, filled: 0, read_size })
    }
}

impl Feed for Buffered {
    fn bytes(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    fn advance(&mut self, keep: usize) -> Result<()> {
        if keep < self.filled {
            self.buffer.copy_within(self.filled - keep..self.filled, 0);
            self.filled = keep;
        }
        self.filled += (self.fetch)(&mut self.buffer[keep..][..self.read_size])?;
        Ok(())
    }
}
