//! What one run may still spend.

use loadline_policy::{Permit, Route};
use loadline_wire::Denial;

#[derive(Clone)]
pub struct Limits {
    pub calls: u64,
    pub request_bytes: u64,
    pub route_caps: Vec<(Route, u64)>,
}

impl Limits {
    /// Every attempt costs a call, allowed or not.
    pub fn spend_attempt(&mut self) -> Result<(), Denial> {
        self.calls = self.calls.checked_sub(1).ok_or(Denial::CallsSpent)?;
        Ok(())
    }

    /// Charges every capped route that the call could reach, or nothing.
    pub fn spend(&mut self, permit: &Permit) -> Result<(), Denial> {
        let bytes_left = self.request_bytes.checked_sub(permit.body().len() as u64).ok_or(Denial::BytesSpent)?;
        let caps: Vec<_> = self.route_caps.iter_mut().filter(|(route, _)| permit.could_reach(route)).collect();
        if caps.iter().any(|(_, left)| *left == 0) {
            return Err(Denial::RouteSpent);
        }
        caps.into_iter().for_each(|(_, left)| *left -= 1);
        self.request_bytes = bytes_left;
        Ok(())
    }
}
