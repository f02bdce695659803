//! The trace in a zip archive: its one file, or DynamoRIO's `chunk.NNNN` members joined in order.
//!
//! A file is read by its index. A pipe has the index last, and the `zip` crate cannot stream a member whose length
//! follows its data, which is how any archive written to a pipe has it. So the local headers are walked here.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};

use flate2::Crc;
use flate2::bufread::DeflateDecoder;
use zip::CompressionMethod;
use zip::result::ZipError;

use super::FILE_BUFFER;
use crate::access::little_endian;
use crate::source::FileStream;

type Input = Box<dyn BufRead + Send>;

const LOCAL_HEADER: &[u8; 4] = b"PK\x03\x04";
const DESCRIPTOR: &[u8; 4] = b"PK\x07\x08";
const INDEX_END: &[u8; 4] = b"PK\x05\x06";
const ZIP64_FIELD: u64 = 1;

fn unsupported(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, problem.into())
}

struct Member {
    name: String,
    /// Deflated, stored, or `None` for anything else, encryption included.
    deflated: Option<bool>,
    /// The stored length and the checksum, unless they follow the data.
    known: Option<(u64, u32)>,
    /// Whether lengths that follow the data take 8 bytes each.
    zip64: bool,
}

impl Member {
    /// Folders, and what a Mac adds to an archive, are passed over.
    fn is_wanted(&self) -> bool {
        let base = self.name.rsplit('/').next().unwrap_or_default();
        !base.is_empty() && !base.starts_with('.') && !self.name.starts_with("__MACOSX/")
    }

    /// The folder and the number of a chunk.
    fn chunk(&self) -> Option<(&str, u64)> {
        let (folder, number) = self.name.rsplit_once("chunk.")?;
        Some((folder, number.parse().ok()?))
    }

    fn check_follows(&self, last: &Self) -> io::Result<()> {
        let (first, second) = (last.name.escape_debug(), self.name.escape_debug());
        match (last.chunk(), self.chunk()) {
            (Some(last), Some(this)) if last.0 == this.0 && last.1.checked_add(1) == Some(this.1) => Ok(()),
            (Some(_), Some(_)) => {
                Err(unsupported(format!("has {second} after {first}: a chunk is missing or out of order")))
            }
            _ => Err(unsupported(format!("holds several files ({first}, {second}); pipe one in through `unzip -p`"))),
        }
    }
}

enum Body {
    Stored(Take<Input>),
    Deflated(DeflateDecoder<Take<Input>>),
}

/// Where the next member comes from.
enum Walk {
    /// The wanted members with the offsets of their data.
    Indexed(FileStream, std::vec::IntoIter<(Member, u64)>),
    /// The input, while no body holds it and until it has ended.
    Streamed(Option<Input>),
}

pub(super) struct Members {
    walk: Walk,
    current: Option<(Member, Body, Crc)>,
    last_wanted: Option<Member>,
}

impl Members {
    pub(super) fn indexed(file: FileStream) -> io::Result<Self> {
        let mut archive = zip::ZipArchive::new(BufReader::new(file.untallied())).map_err(|error| match error {
            ZipError::Io(error) => error,
            _ => unsupported(format!("is cut off or damaged: its index cannot be read ({error})")),
        })?;
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index)?;
            let deflated = entry.compression() == CompressionMethod::DEFLATE;
            let readable = !entry.encrypted() && (deflated || entry.compression() == CompressionMethod::STORE);
            let known = Some((entry.compressed_size(), entry.crc32()));
            let member =
                Member { name: entry.name().to_owned(), deflated: readable.then_some(deflated), known, zip64: false };
            members.extend(member.is_wanted().then_some((member, entry.data_start())));
        }
        members.sort_by_key(|(member, _)| member.chunk().map(|(_, number)| number));
        members.windows(2).try_for_each(|pair| pair[1].0.check_follows(&pair[0].0))?;
        Ok(Self { walk: Walk::Indexed(file, members.into_iter()), current: None, last_wanted: None })
    }

    pub(super) fn streamed(input: impl BufRead + Send + 'static) -> Self {
        Self { walk: Walk::Streamed(Some(Box::new(input))), current: None, last_wanted: None }
    }

    fn open_next(&mut self) -> io::Result<Option<(Member, Body, Crc)>> {
        let (member, input): (Member, Input) = match &mut self.walk {
            Walk::Indexed(file, members) => {
                let Some((member, offset)) = members.next() else { return Ok(None) };
                file.seek(SeekFrom::Start(offset))?;
                (member, Box::new(BufReader::with_capacity(FILE_BUFFER, file.clone())))
            }
            Walk::Streamed(input) => {
                let Some(mut input) = input.take() else { return Ok(None) };
                let Some(member) = local_header(&mut input)? else { return Ok(None) };
                (member, input)
            }
        };
        if let Some(last) = self.last_wanted.as_ref().filter(|_| member.is_wanted()) {
            member.check_follows(last)?;
        }
        let body = match (member.deflated, member.known) {
            (None, _) => return Err(unsupported("is encrypted or not deflated; pipe it in through `unzip -p`")),
            (Some(true), known) => {
                Body::Deflated(DeflateDecoder::new(input.take(known.map_or(u64::MAX, |known| known.0))))
            }
            (Some(false), Some((length, _))) => Body::Stored(input.take(length)),
            (Some(false), None) if member.name.ends_with('/') => Body::Stored(input.take(0)),
            (Some(false), None) => {
                return Err(unsupported("is stored without a length, so it needs a file, not a pipe"));
            }
        };
        Ok(Some((member, body, Crc::new())))
    }

    fn close(&mut self, member: Member, body: Body, found: u32) -> io::Result<()> {
        let (rest, stored_length) = match body {
            Body::Stored(rest) => (rest, 0),
            Body::Deflated(decoder) => {
                let length = decoder.total_in().max(decoder.total_out());
                (decoder.into_inner(), length)
            }
        };
        if member.known.is_some() && rest.limit() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut input = rest.into_inner();
        let expected = match member.known {
            Some((_, checksum)) => checksum,
            None => descriptor(&mut input, member.zip64 || stored_length >= u32::MAX.into())?,
        };
        if found != expected {
            return Err(io::Error::other(format!("the checksum of {} is wrong", member.name.escape_debug())));
        }
        if let Walk::Streamed(slot) = &mut self.walk {
            *slot = Some(input);
        }
        if member.is_wanted() {
            self.last_wanted = Some(member);
        }
        Ok(())
    }
}

impl Read for Members {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() {
            if self.current.is_none() {
                self.current = self.open_next()?;
            }
            let Some((member, body, checksum)) = &mut self.current else {
                return if self.last_wanted.is_some() { Ok(0) } else { Err(unsupported("holds no file")) };
            };
            let count = match body {
                Body::Stored(input) => input.read(buffer)?,
                Body::Deflated(decoder) => decoder.read(buffer)?,
            };
            checksum.update(&buffer[..count]);
            if count > 0 && member.is_wanted() {
                return Ok(count);
            }
            if let Some((member, body, checksum)) = self.current.take_if(|_| count == 0) {
                self.close(member, body, checksum.sum())?;
            }
        }
        Ok(0)
    }
}

fn bytes(input: &mut impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count as usize];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// The next member, or `None` once the index, and with it the rest of the input, has been read.
fn local_header(input: &mut Input) -> io::Result<Option<Member>> {
    let signature = bytes(input, 4)?;
    if signature != LOCAL_HEADER {
        return skip_index(signature.chain(input)).map(|()| None);
    }
    let head = bytes(input, 26)?;
    let (flags, method, checksum) = (head[2], little_endian(&head[4..6]), little_endian(&head[10..14]) as u32);
    let name = String::from_utf8_lossy(&bytes(input, little_endian(&head[22..24]))?).into_owned();
    let extra = bytes(input, little_endian(&head[24..26]))?;
    let (mut length, mut zip64, mut fields) = (little_endian(&head[14..18]), false, &extra[..]);
    while let Some((field, rest)) = fields.split_at_checked(4) {
        let (data, rest) = rest.split_at_checked(little_endian(&field[2..]) as usize).unwrap_or_default();
        if little_endian(&field[..2]) == ZIP64_FIELD {
            (zip64, length) = (true, data.get(8..16).map_or(length, little_endian));
        }
        fields = rest;
    }
    let (encrypted, length_follows) = (flags & 1 != 0, flags & 8 != 0);
    let deflated = (!encrypted && matches!(method, 0 | 8)).then_some(method == 8);
    Ok(Some(Member { name, deflated, known: (!length_follows).then_some((length, checksum)), zip64 }))
}

/// The checksum in the descriptor after a member's data, whose signature is optional.
fn descriptor(input: &mut Input, zip64: bool) -> io::Result<u32> {
    let mut checksum = bytes(input, 4)?;
    if checksum == DESCRIPTOR {
        checksum = bytes(input, 4)?;
    }
    bytes(input, if zip64 { 16 } else { 8 })?;
    Ok(little_endian(&checksum) as u32)
}

/// Reads to the end, where the index's last record shows that the archive is whole.
fn skip_index(input: impl BufRead) -> io::Result<()> {
    const AFTER_SIGNATURE: u64 = 18;
    let (mut window, mut after_end) = ([0; 4], None);
    for byte in input.bytes() {
        window = [window[1], window[2], window[3], byte?];
        after_end = after_end.map(|count| count + 1).or((&window == INDEX_END).then_some(0));
    }
    if after_end >= Some(AFTER_SIGNATURE) { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
