//! gem5's packet traces: `gem5`, then protobuf messages, each after its length: one header and many packets.

use prost::Message;

use crate::MAX_LINE;
use crate::decode::{Binary, Fit, Records, Sink};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const BINARY: Binary = Binary { fit, start: || Box::new(Pass { in_header: true }) };

const MAGIC: &[u8] = b"gem5";
/// `ReadReq` and `WriteReq`. The numbers of the cache protocol's commands differ between versions of gem5.
const READ: u32 = 1;
const WRITE: u32 = 4;
/// `Request::INST_FETCH`, among a packet's flags.
const FETCH_FLAG: u64 = 0x100;

#[derive(Message)]
struct Header {
    #[prost(uint64, optional, tag = "3")]
    tick_frequency: Option<u64>,
    /// Unused, but the headers of gem5's instruction traces have a number here, and so fail to decode.
    #[prost(bytes = "vec", repeated, tag = "4")]
    requestors: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint32, optional, tag = "2")]
    command: Option<u32>,
    #[prost(uint64, optional, tag = "3")]
    address: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    size: Option<u32>,
    #[prost(uint64, tag = "5")]
    flags: u64,
}

/// The header starts with the tag of its first field, which tells it from gem5's banner in a text log.
fn fit(sample: &[u8]) -> Fit {
    let mut rest = sample.strip_prefix(MAGIC).unwrap_or_default();
    if prost::decode_length_delimiter(&mut rest).is_ok() && rest.first() == Some(&0x0a) { Fit::Yes } else { Fit::No }
}

/// The message at the start of `bytes`, and the bytes that it takes with its length.
fn message(bytes: &[u8]) -> Result<(&[u8], usize), Flaw> {
    const TOO_LONG: Flaw = Flaw::Other("its length is over the limit of 64 KiB; the file is probably damaged");
    let mut rest = bytes;
    let length = prost::decode_length_delimiter(&mut rest)
        .map_err(|_| if bytes.len() < 10 { Flaw::CutOff } else { TOO_LONG })?;
    if length > MAX_LINE {
        return Err(TOO_LONG);
    }
    Ok((rest.get(..length).ok_or(Flaw::CutOff)?, bytes.len() - rest.len() + length))
}

struct Pass {
    in_header: bool,
}

impl Records for Pass {
    fn read(&mut self, bytes: &[u8], sink: &mut Sink) -> Result<usize, Flaw> {
        if self.in_header {
            let (magic, rest) = bytes.split_at_checked(MAGIC.len()).ok_or(Flaw::CutOff)?;
            if magic != MAGIC {
                return Err(Flaw::Expected("the letters gem5"));
            }
            let (header, length) = message(rest)?;
            if !Header::decode(header).is_ok_and(|header| header.tick_frequency.is_some()) {
                return Err(Flaw::Expected("the header of a packet trace; instruction traces are not read"));
            }
            self.in_header = false;
            return Ok(MAGIC.len() + length);
        }
        let (packet, length) = message(bytes)?;
        let Ok(Packet { command: Some(command), address: Some(address), size: Some(size), flags }) =
            Packet::decode(packet)
        else {
            return Err(Flaw::Expected("a packet with a command, an address and a size"));
        };
        let kind = match command {
            READ if flags & FETCH_FLAG != 0 => Some(Kind::Fetch),
            READ => Some(Kind::Load),
            WRITE => Some(Kind::Store),
            _ => None,
        };
        sink.push_or_leave_out(kind, address, size.into())?;
        Ok(length)
    }
}
