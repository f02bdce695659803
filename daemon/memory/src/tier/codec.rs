//! A cold page as an object of a size class.
//!
//! An object is the page's number, a method, the length of the payload, the payload and padding. The number lets the
//! pool move objects, and the spill file check what it reads.

use std::io;

use crate::page::{PAGE_SIZE, Page, PageBytes, nonzero_words};

const HEADER: usize = 11;
/// Each word that is not zero, after its index. For a few words this is smaller and far faster than LZ4.
const SPARSE: u8 = 0;
const LZ4: u8 = 1;
const VERBATIM: u8 = 2;
const SPARSE_WORD: usize = 10;
const MOST_SPARSE_WORDS: usize = 24;

/// The sizes of objects. Each is about an eighth above the one before, and the last holds a whole page.
pub(super) const CLASSES: [usize; 38] = {
    let mut sizes = [24usize; 38];
    let mut class = 1;
    while class < sizes.len() {
        let next = (sizes[class - 1] + sizes[class - 1] / 8 + 1).next_multiple_of(8);
        sizes[class] = if class == sizes.len() - 1 { (HEADER + PAGE_SIZE).next_multiple_of(8) } else { next };
        assert!(sizes[class] > sizes[class - 1]);
        class += 1;
    }
    sizes
};

pub(super) const LARGEST: usize = CLASSES[CLASSES.len() - 1];

/// Room for one object while it is made.
pub(super) type Scratch = [u8; HEADER + lz4_flex::block::get_maximum_output_size(PAGE_SIZE)];

/// The class and the bytes of `page`'s object, or `None` if the page is all zeros.
pub(super) fn encode<'a>(page: Page, bytes: &PageBytes, scratch: &'a mut Scratch) -> Option<(u8, &'a [u8])> {
    let (header, payload) = scratch.split_at_mut(HEADER);
    let (method, len) = match encode_sparse(bytes, payload) {
        Some(0) => return None,
        Some(len) => (SPARSE, len),
        None => match lz4_flex::block::compress_into(bytes, payload) {
            Ok(len) if HEADER + len <= CLASSES[CLASSES.len() - 2] => (LZ4, len),
            _ => {
                payload[..PAGE_SIZE].copy_from_slice(bytes);
                (VERBATIM, PAGE_SIZE)
            }
        },
    };
    header[..8].copy_from_slice(&page.0.to_le_bytes());
    header[8] = method;
    header[9..].copy_from_slice(&(len as u16).to_le_bytes());
    let class = CLASSES.partition_point(|&size| size < HEADER + len);
    Some((class as u8, &scratch[..CLASSES[class]]))
}

/// The length of the payload, or `None` if the page has too many words for this method.
fn encode_sparse(bytes: &PageBytes, payload: &mut [u8]) -> Option<usize> {
    let slots = &mut payload.as_chunks_mut::<SPARSE_WORD>().0[..MOST_SPARSE_WORDS];
    let mut count = 0;
    nonzero_words(bytes).try_for_each(|(index, word)| {
        let slot = slots.get_mut(count)?;
        slot[..2].copy_from_slice(&(index as u16).to_le_bytes());
        slot[2..].copy_from_slice(&word.to_le_bytes());
        count += 1;
        Some(())
    })?;
    Some(count * SPARSE_WORD)
}

/// The page that `object` holds.
pub(super) fn page_of(object: &[u8]) -> Page {
    Page(u64::from_le_bytes(*object.first_chunk().expect("every class is longer than the header")))
}

/// Decodes `object` into `bytes`, which are zero. It fails only for an object that `encode` did not make.
pub(super) fn decode(object: &[u8], bytes: &mut PageBytes) -> io::Result<()> {
    let mut decode = || {
        let payload = object.get(HEADER..HEADER + usize::from(u16::from_le_bytes([object[9], object[10]])))?;
        match object[8] {
            SPARSE => payload.as_chunks::<SPARSE_WORD>().0.iter().try_for_each(|[low, high, word @ ..]| {
                *bytes.as_chunks_mut().0.get_mut(usize::from(u16::from_le_bytes([*low, *high])))? = *word;
                Some(())
            }),
            LZ4 => (lz4_flex::block::decompress_into(payload, bytes).ok()? == PAGE_SIZE).then_some(()),
            _ => payload.try_into().map(|payload| *bytes = payload).ok(),
        }
    };
    decode().ok_or_else(damaged)
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a page does not read back as it was written")
}
