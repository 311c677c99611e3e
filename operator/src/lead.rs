//! Whether this process may start work. What it has started goes on either way.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Lead {
    leads: watch::Sender<bool>,
    draining: CancellationToken,
}

impl Lead {
    pub fn set(&self, leads: bool) {
        self.leads.send_replace(leads);
    }

    /// It will not lead again.
    pub fn drain(&self) {
        self.draining.cancel();
        self.set(false);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub fn is_held(&self) -> bool {
        *self.leads.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.leads.subscribe()
    }

    pub async fn lost(&self) {
        let _ = self.subscribe().wait_for(|&leads| !leads).await;
    }

    /// Waits to lead. Returns false if it drains, or the work is `gone`, first.
    pub async fn held(&self, gone: &CancellationToken) -> bool {
        let mut leads = self.subscribe();
        tokio::select! {
            biased;
            () = self.draining.cancelled() => false,
            () = gone.cancelled() => false,
            _ = leads.wait_for(|&leads| leads) => true,
        }
    }
}
