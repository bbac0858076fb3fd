//! Frames over UNIX sockets, each after its length as 32 big-endian bits.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::fabric::Alarm;
use crate::frame::FramePool;
use crate::{Deadline, Error, Frame, Result};

/// QEMU's limit. A longer frame means that the peer speaks something else.
const LONGEST_FRAME: usize = 68 << 10;
/// With this many bytes unsent, a socket holds back whoever sends to it,
const CONGESTED: usize = 256 << 10;
/// but for no longer than this,
const PATIENCE: Duration = Duration::from_millis(200);
/// and with this many it loses frames.
const FULL: usize = 4 << 20;

/// A listening socket's file, which is removed when this is dropped.
#[derive(Debug)]
pub struct SocketFile(PathBuf);

impl SocketFile {
    /// Listens at `path`. A socket that nothing serves any more is replaced; anything else stays.
    pub fn bind(path: &Path) -> Result<(Self, UnixListener)> {
        let failed = |cause| Error::os(format!("listen at {path:?}"), cause);
        if let Ok(existing) = fs::symlink_metadata(path) {
            if !existing.file_type().is_socket() {
                return Err(Error::NotASocket(path.to_owned()));
            }
            match UnixStream::connect(path) {
                Ok(_) => return Err(Error::SocketInUse(path.to_owned())),
                Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {}
                Err(cause) => return Err(failed(cause)),
            }
            fs::remove_file(path).map_err(failed)?;
        }
        let absolute = std::path::absolute(path).map_err(failed)?;
        let listener = UnixListener::bind(path).map_err(failed)?;
        Ok((Self(absolute), listener))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A file that stays is stale, and the next listener replaces it.
        let _ = fs::remove_file(&self.0);
    }
}

pub(crate) struct Listener {
    _file: SocketFile,
    listener: UnixListener,
}

impl Listener {
    pub(crate) fn bind(path: &Path, alarm: &Alarm) -> Result<Self> {
        let (_file, listener) = SocketFile::bind(path)?;
        let watched = listener.set_nonblocking(true).and_then(|()| alarm.watch(&listener));
        watched.map_err(|cause| Error::os(format!("listen at {path:?}"), cause))?;
        Ok(Self { _file, listener })
    }

    pub(super) fn accept(&self, alarm: &Alarm) -> Option<Socket> {
        self.listener.accept().and_then(|(stream, _)| Socket::new(stream, alarm)).ok()
    }
}

/// A connection that never blocks.
pub(crate) struct Socket {
    /// Gone once the peer has left or has broken the framing.
    stream: Option<UnixStream>,
    input: Box<[u8]>,
    unread: std::ops::Range<usize>,
    output: VecDeque<u8>,
    congested_since: Option<Duration>,
}

impl Socket {
    pub(crate) fn connect(path: &Path, alarm: &Alarm) -> Result<Self> {
        let socket = UnixStream::connect(path).and_then(|stream| Self::new(stream, alarm));
        socket.map_err(|cause| Error::NoWire { path: path.to_owned(), cause })
    }

    fn new(stream: UnixStream, alarm: &Alarm) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        alarm.watch(&stream)?;
        Ok(Self {
            stream: Some(stream),
            input: vec![0; 2 * LONGEST_FRAME].into(),
            unread: 0..0,
            output: VecDeque::new(),
            congested_since: None,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.stream.is_some()
    }

    /// Reads once, and returns whether that brought news. Take every whole frame before the next.
    pub(super) fn fill(&mut self) -> bool {
        let Some(stream) = &mut self.stream else { return false };
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match stream.read(&mut self.input[self.unread.end..]) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return false,
            Ok(0) | Err(_) => self.stream = None,
            Ok(len) => self.unread.end += len,
        }
        true
    }

    pub(super) fn next_frame(&mut self, pool: &mut FramePool) -> Option<Frame> {
        let (len, rest) = self.input[self.unread.clone()].split_first_chunk()?;
        let len = u32::from_be_bytes(*len) as usize;
        if len > LONGEST_FRAME {
            tracing::warn!("a wire's peer announced a frame of {len} bytes, and is disconnected");
            (self.stream, self.unread) = (None, 0..0);
            return None;
        }
        let frame = pool.copy_of(rest.get(..len)?);
        self.unread.start += 4 + len;
        Some(frame)
    }

    pub(super) fn send(&mut self, frame: &[u8], now: Duration) {
        if self.output.len() < FULL && frame.len() <= LONGEST_FRAME {
            self.output.extend(&(frame.len() as u32).to_be_bytes());
            self.output.extend(frame);
        }
        if self.output.len() >= CONGESTED {
            self.congested_since.get_or_insert(now);
        }
    }

    /// Writes what the peer has room for, and returns whether that ended congestion.
    pub(super) fn flush(&mut self) -> bool {
        while !self.output.is_empty() {
            match self.stream.as_mut().map(|stream| stream.write(self.output.as_slices().0)) {
                Some(Ok(len @ 1..)) => drop(self.output.drain(..len)),
                Some(Err(cause)) if cause.kind() == ErrorKind::WouldBlock => break,
                // The peer has left. What it sent before is still to be read.
                _ => self.output.clear(),
            }
        }
        self.output.len() < CONGESTED && self.congested_since.take().is_some()
    }

    /// Until when senders to this socket should wait, if they should.
    pub(super) fn holds_back(&self, now: Duration) -> Deadline {
        self.congested_since.map(|since| since + PATIENCE).filter(|until| *until > now)
    }
}
