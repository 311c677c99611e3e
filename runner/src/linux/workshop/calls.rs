//! Calls from any process in the sandbox, numbered and held to the window.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::Arc,
};

use loadline_wire::{Bytes, CALL_WINDOW, Call, Denial, Head, Outward, Reply};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::Outbox;

/// Well under the limit of a frame's head, however its text is escaped.
const MAX_HEAD_TEXT: usize = Outward::MAX_HEAD / 7;

type Answer = (Reply, Bytes);

pub struct Calls {
    outbox: Outbox,
    last_id: Cell<u32>,
    /// Closed between runs.
    window: RefCell<Arc<Semaphore>>,
    waiting: RefCell<HashMap<u32, (oneshot::Sender<Answer>, OwnedSemaphorePermit)>>,
}

impl Calls {
    pub fn new(outbox: Outbox) -> Self {
        let calls = Self {
            outbox,
            last_id: Cell::new(0),
            window: Arc::new(Semaphore::new(0)).into(),
            waiting: RefCell::default(),
        };
        calls.close();
        calls
    }

    pub fn open(&self) {
        self.window.replace(Arc::new(Semaphore::new(CALL_WINDOW)));
    }

    pub fn close(&self) {
        self.window.borrow().close();
        self.waiting.borrow_mut().clear();
    }

    /// `body` is absent when it was too large to read. The reply has the call's own id.
    pub async fn make(&self, call: Call, body: Option<Bytes>) -> Answer {
        let id = call.id;
        let over = || (Reply { id, status: 403, headers: vec![] }, Bytes::from_static(b"no run is under way"));
        self.exchange(call, body).await.map_or_else(over, |(reply, body)| (Reply { id, ..reply }, body))
    }

    async fn exchange(&self, call: Call, body: Option<Bytes>) -> Option<Answer> {
        let window = self.window.borrow().clone();
        let place = window.clone().acquire_owned().await.ok().filter(|_| !window.is_closed())?;
        let (id, (sender, answer)) = (self.last_id.get().wrapping_add(1), oneshot::channel());
        self.last_id.set(id);
        self.waiting.borrow_mut().insert(id, (sender, place));
        let text = call.method.len()
            + call.target.len()
            + call.headers.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>();
        match body.filter(|_| text <= MAX_HEAD_TEXT) {
            Some(body) => self.outbox.send(Outward::Call(Call { id, ..call }), body),
            None => self.outbox.say(Outward::Denied { id, denial: Denial::TooLarge }),
        }
        answer.await.ok()
    }

    pub fn settle(&self, reply: Reply, body: Bytes) {
        if let Some((sender, _)) = self.waiting.borrow_mut().remove(&reply.id) {
            let _ = sender.send((reply, body));
        }
    }
}
