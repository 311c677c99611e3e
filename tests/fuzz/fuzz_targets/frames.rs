//! Whatever decodes must encode again to the same frame.

#![no_main]

use loadline_wire::{BytesMut, Frame, Outward};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // As it is, and as the head of a frame whose lengths are right.
    let framed = [&(bytes.len() as u32).to_be_bytes()[..], &[0; 4], bytes].concat();
    for mut input in [BytesMut::from(bytes), BytesMut::from(&framed[..])] {
        while let Ok(Some(frame)) = Frame::<Outward>::decode(&mut input) {
            let mut again = BytesMut::new();
            frame.encode(&mut again).unwrap();
            assert_eq!(Frame::decode(&mut again).unwrap(), Some(frame));
        }
    }
});
