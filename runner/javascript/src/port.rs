//! The guest's end of the stream.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use loadline_wire::{
    ARTIFACT_LIMIT, ArtifactFault, Bytes, BytesMut, Call, Denial, Ending, Frame, FrameError, Inward, OUTPUT_LIMIT,
    Outward, Stream,
};

/// All that the guest can reach. When the stream ends, `send` and `receive` halt.
pub trait Outside {
    fn send(&self, bytes: &[u8]);
    /// Returns the count of bytes read, or 0 once `patience` has passed.
    fn receive(&self, buffer: &mut [u8], patience: Option<Duration>) -> usize;
    /// A monotonic clock.
    fn now(&self) -> Duration;
    fn halt(&self) -> !;
}

/// A read takes twice what is waiting, between these. A short run then touches few pages, each of which is a fault.
const READ_BYTES: [usize; 2] = [2 << 10, 64 << 10];
const CALL_BATCH_BYTES: usize = 8 << 10;

pub struct Port {
    pub outside: Box<dyn Outside>,
    input: RefCell<BytesMut>,
    /// GETs made while replies still wait in `input`, which go out together. A call that has an effect never waits.
    output: RefCell<BytesMut>,
    /// What stdout and stderr may still send.
    room: [Cell<usize>; 2],
    /// False between a session's runs, when nothing may be sent.
    is_open: Cell<bool>,
}

impl Port {
    pub fn new(outside: Box<dyn Outside>) -> Self {
        Self {
            outside,
            input: RefCell::default(),
            output: RefCell::default(),
            room: Default::default(),
            is_open: Cell::default(),
        }
    }

    pub fn open(&self) {
        self.room.iter().for_each(|room| room.set(OUTPUT_LIMIT + 1));
        self.is_open.set(true);
    }

    pub fn is_open(&self) -> bool {
        self.is_open.get()
    }

    pub fn artifact(&self, path: String, body: Bytes) {
        let fault = (body.len() > ARTIFACT_LIMIT).then_some(ArtifactFault::TooLarge);
        let _ = self.send(&Frame {
            head: Outward::Artifact { path, fault },
            body: if fault.is_some() { Bytes::new() } else { body },
        });
    }

    /// Unbuffered, so that what was printed before a deadline is never lost.
    pub fn print(&self, stream: Stream, bytes: &[u8]) {
        let room = &self.room[stream as usize];
        let kept = &bytes[..bytes.len().min(room.get())];
        room.set(room.get() - kept.len());
        if !kept.is_empty() {
            let _ = self.send(&Frame { head: Outward::Output(stream), body: Bytes::copy_from_slice(kept) });
        }
    }

    pub fn call(&self, call: Call, body: Bytes) {
        let id = call.id;
        if self.send(&Frame { head: Outward::Call(call), body }).is_err() {
            let _ = self.send(&Outward::Denied { id, denial: Denial::TooLarge }.into());
        }
    }

    pub fn close(&self, code: u8) {
        let _ = self.send(&Outward::Exit(Ending::Code(code)).into());
        self.is_open.set(false);
    }

    /// For when the engine cannot go on.
    pub fn crash(&self) -> ! {
        let _ = self.send(&Outward::StateLost.into());
        self.close(1);
        self.outside.halt()
    }

    /// Returns `None` when `patience` passes with nothing to read.
    pub fn receive(&self, patience: Option<Duration>) -> Option<Frame<Inward>> {
        let mut input = self.input.borrow_mut();
        loop {
            match Frame::decode(&mut input) {
                Ok(None) => {}
                Ok(frame) => return frame,
                Err(_) => self.outside.halt(),
            }
            self.flush();
            let filled = input.len();
            input.resize(filled + (2 * filled).clamp(READ_BYTES[0], READ_BYTES[1]), 0);
            let count = self.outside.receive(&mut input[filled..], patience);
            input.truncate(filled + count);
            if count == 0 {
                return None;
            }
        }
    }

    fn send(&self, frame: &Frame<Outward>) -> Result<(), FrameError> {
        if !self.is_open() {
            return Ok(());
        }
        frame.encode(&mut self.output.borrow_mut())?;
        let can_wait = matches!(&frame.head, Outward::Call(call) if call.method == "GET")
            && !self.input.borrow().is_empty()
            && self.output.borrow().len() < CALL_BATCH_BYTES;
        if !can_wait {
            self.flush();
        }
        Ok(())
    }

    fn flush(&self) {
        let output = self.output.take();
        if !output.is_empty() {
            self.outside.send(&output);
        }
    }
}
