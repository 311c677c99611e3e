//! The children's standard output and error. Pipes are always read, so no writer ever blocks on a full one.

use std::{
    cell::{Cell, RefCell},
    io::{self, ErrorKind, PipeWriter},
    rc::{Rc, Weak},
};

use loadline_wire::{Bytes, OUTPUT_LIMIT, Outward, Stream};
use memchr::memmem;
use tokio::{net::unix::pipe::Receiver, task::spawn_local};

use super::Outbox;

const CHUNK: usize = 64 << 10;
/// The most that a pipe can hold. A child that is still writing must not keep a drain going for ever.
const PIPE_CAPACITY: usize = 1 << 20;
/// V8 has a heap limit of its own, and aborts with these words.
const V8_OUT_OF_MEMORY: &[u8] = b"JavaScript heap out of memory";

pub struct Output {
    outbox: Outbox,
    /// What each stream may still send.
    room: [Cell<usize>; 2],
    pipes: RefCell<Vec<(Stream, Weak<Receiver>)>>,
    pub v8_ran_out_of_memory: Cell<bool>,
}

impl Output {
    pub fn new(outbox: Outbox) -> Rc<Self> {
        Rc::new(Self {
            outbox,
            room: Default::default(),
            pipes: RefCell::default(),
            v8_ran_out_of_memory: Cell::default(),
        })
    }

    pub fn open(&self) {
        self.room.iter().for_each(|room| room.set(OUTPUT_LIMIT + 1));
        self.v8_ran_out_of_memory.set(false);
    }

    pub fn close(&self) {
        self.room.iter().for_each(|room| room.set(0));
    }

    pub fn print(&self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Stderr && memmem::find(bytes, V8_OUT_OF_MEMORY).is_some() {
            self.v8_ran_out_of_memory.set(true);
        }
        let room = &self.room[stream as usize];
        let kept = &bytes[..bytes.len().min(room.get())];
        room.set(room.get() - kept.len());
        if !kept.is_empty() {
            self.outbox.send(Outward::Output(stream), Bytes::copy_from_slice(kept));
        }
    }

    /// A pipe for a child to write to.
    pub fn pipe(self: &Rc<Self>, stream: Stream) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        let (reader, output) = (Rc::new(Receiver::from_owned_fd(reader.into())?), self.clone());
        let mut pipes = self.pipes.borrow_mut();
        pipes.retain(|(_, pipe)| pipe.strong_count() > 0);
        pipes.push((stream, Rc::downgrade(&reader)));
        spawn_local(async move {
            while reader.readable().await.is_ok() {
                match reader.try_io(|| output.pass_on(stream, &reader)) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Ok(0) | Err(_) => break,
                    Ok(_) => tokio::task::yield_now().await,
                }
            }
        });
        Ok(writer)
    }

    /// Passes on all that has been written so far, without waiting for any pipe to close.
    pub fn drain(&self) {
        for (stream, pipe) in self.pipes.borrow().iter().filter_map(|(stream, pipe)| Some((*stream, pipe.upgrade()?))) {
            let mut passed = 0;
            while passed <= PIPE_CAPACITY
                && let Ok(count @ 1..) = self.pass_on(stream, &pipe)
            {
                passed += count;
            }
        }
    }

    /// Reads the pipe itself, which may hold more than the runtime has yet noticed.
    fn pass_on(&self, stream: Stream, pipe: &Receiver) -> io::Result<usize> {
        let mut chunk = [0; CHUNK];
        rustix::io::read(pipe, &mut chunk)
            .map_err(io::Error::from)
            .inspect(|&count| self.print(stream, &chunk[..count]))
    }
}
