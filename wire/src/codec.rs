//! Frames over async streams.

use std::marker::PhantomData;

use bytes::BytesMut;
use tokio_util::codec::{Decoder, Encoder};

use crate::{Frame, FrameError, Head};

pub struct Codec<H>(PhantomData<H>);

impl<H> Default for Codec<H> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<H: Head> Decoder for Codec<H> {
    type Item = Frame<H>;
    type Error = FrameError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame<H>>, FrameError> {
        Frame::decode(input)
    }
}

impl<H: Head> Encoder<Frame<H>> for Codec<H> {
    type Error = FrameError;

    fn encode(&mut self, frame: Frame<H>, out: &mut BytesMut) -> Result<(), FrameError> {
        frame.encode(out)
    }
}
