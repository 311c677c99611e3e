//! The conversation with a sandbox, written once for every provider. Nothing that it says is trusted.

use futures::{SinkExt, StreamExt, stream::FuturesUnordered};
use loadline_broker::Broker;
use loadline_wire::{CALL_WINDOW, Ending, Frame, Inward, OUTPUT_LIMIT, Outward};
use tokio::sync::Mutex;

use crate::provider::Link;

const _: () = assert!(OUTPUT_LIMIT == loadline_api::OUTPUT_LIMIT);

/// Standard output and error, each up to one byte past the limit.
pub type Output = [Vec<u8>; 2];

/// Returns the guest's ending, or why there will be none. The deadline is the caller's, who drops this future.
pub async fn converse(
    link: &mut Link,
    broker: &Broker,
    start: Frame<Inward>,
    output: &mut Output,
) -> Result<Ending, String> {
    let Link { reader, writer } = link;
    writer.send(start).await.map_err(|error| error.to_string())?;
    let writer = &Mutex::new(writer);
    let mut calls = FuturesUnordered::new();
    loop {
        let frame = tokio::select! {
            biased;
            Some(()) = calls.next() => continue,
            // A guest that keeps to its window is always heard, even while it is not reading its replies.
            frame = reader.next(), if calls.len() <= CALL_WINDOW => frame,
        };
        let Frame { head, body } = frame.ok_or("its stream ended")?.map_err(|error| error.to_string())?;
        let reply = match head {
            Outward::Call(call) => broker.call(call.id, Ok((call, body))),
            Outward::Denied { id, denial } => broker.call(id, Err(denial)),
            Outward::Output(stream) => {
                let kept = &mut output[stream as usize];
                kept.extend(body.iter().take(OUTPUT_LIMIT + 1 - kept.len()));
                continue;
            }
            Outward::Exit(ending) => return Ok(ending),
            Outward::Hello { .. } | Outward::Ready => return Err("it broke the protocol".into()),
        };
        calls.push(async move {
            let reply = reply.await;
            // If the stream has broken, the reader says so.
            let _ = writer.lock().await.send(reply).await;
        });
    }
}
