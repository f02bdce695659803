//! The daemon's API, through a real daemon in this process. The input is a request's head, a blank line and its body.
//! After any request the daemon must still answer, and must be able to give back all that the request took.

use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use faultline_server::{Client, Config, MemoryName};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::file_of;

const TRACE: &[u8] = include_bytes!("../../daemon/trace/tests/fixtures/raw.bin");
const SNAPSHOT: &[u8] = include_bytes!("../../daemon/memory/tests/memory/version1.snapshot");

/// Waiting for a held job rightly never ends.
const PATIENCE: Duration = Duration::from_millis(100);

static SOCKET: LazyLock<PathBuf> = LazyLock::new(|| {
    let socket = PathBuf::from(format!("fuzz/artifacts/api-{}.sock", std::process::id()));
    let config = Config {
        socket: socket.clone(),
        group: None,
        state_dir: None,
        metrics: None,
        measure_all: false,
        max_running: 2,
        max_queued: 8,
        max_history: 4,
        max_memory: Some(256 << 20),
        cache_limits: faultline_mapping::CacheLimits::default(),
    };
    std::thread::spawn(|| faultline_server::serve(config).unwrap());
    while Client::new(&socket).status().is_err() {
        std::thread::sleep(Duration::from_millis(10));
    }
    socket
});

/// This client is the daemon's own user, who may name a path and so have a real file replaced. Only absolute paths
/// are taken, so a request whose body can spell no slash is harmless.
fn could_name_a_path(input: &[u8]) -> bool {
    input.iter().skip_while(|&&byte| byte != b'\n').any(|byte| b"/\\".contains(byte))
}

pub(crate) fn ask(input: &[u8]) {
    if input.is_empty() || could_name_a_path(input) {
        return;
    }
    let client = Client::new(&SOCKET);
    let framed = framed(input, &client);
    let mut stream = UnixStream::connect(&*SOCKET).unwrap();
    send(&stream, framed.as_deref().unwrap_or(input));
    if framed.is_none() {
        let _ = stream.shutdown(Shutdown::Write);
    }
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut answer = Vec::new();
    let _ = stream.by_ref().take(16 << 10).read_to_end(&mut answer);
    assert!(answer.is_empty() || answer.starts_with(b"HTTP/1."), "{}", answer.escape_ascii());
    drop(stream);
    clear(&client);
}

/// Adds the headers that mutation would seldom keep right, and makes the job and the memory that a route may name.
fn framed(input: &[u8], client: &Client) -> Option<Vec<u8>> {
    let split = input.windows(2).position(|pair| pair == b"\n\n")?;
    let (mut head, body) = (String::from_utf8_lossy(&input[..split]).into_owned(), &input[split + 2..]);
    if head.contains("/kept") {
        client.write_memory(&MemoryName { name: "kept".into(), uid: None }, 0, b"kept").unwrap();
    }
    if head.contains("/HELD") {
        let mut held = faultline_server::Submission { hold: true, ..Default::default() };
        held.files.traces.push(faultline_job::Trace { name: "held".into(), files: vec![file_of(TRACE)] });
        head = head.replace("/HELD", &format!("/{}", client.submit(held).unwrap().id));
    }
    let head = format!("{head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    Some([head.as_bytes(), body].concat())
}

/// Descriptor 0 is a trace, 1 is a snapshot, and 2 and 3 are empty files.
fn send(stream: &UnixStream, request: &[u8]) {
    let files = [TRACE, SNAPSHOT, b"", b""].map(file_of);
    let descriptors = files.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
    sendmsg(stream, &[IoSlice::new(request)], &mut control, SendFlags::NOSIGNAL).unwrap();
}

/// If something cannot be given back, this never ends, and libFuzzer reports the input as a time-out.
fn clear(client: &Client) {
    loop {
        let status = client.status().unwrap();
        let jobs = status.jobs.queued + status.jobs.running;
        if [jobs, status.memories, status.memory.used_bytes, status.attachments, status.connections - 1] == [0; 5] {
            return;
        }
        for job in client.recent_jobs(0).unwrap() {
            client.cancel(job.id).unwrap();
        }
        for memory in client.memories().unwrap() {
            // A request that is still under way may hold it for now.
            let _ = client.drop_memory(&MemoryName { name: memory.name, uid: Some(memory.uid) });
        }
    }
}
