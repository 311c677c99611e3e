//! Backing off. After a 429 or 503, a run's further calls wait for the time that the API asked.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pause(Option<Window>);

struct Window {
    until: Instant,
    /// A healthy server may still be limiting this client, so a window with a 429 in it is never cut short.
    rate_limited: bool,
    next_probe: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Go,
    Probe,
    WaitUntil(Instant),
}

impl Pause {
    /// A window only ever lengthens.
    pub fn note(&mut self, status: u16, retry_after: Option<&str>, now: Instant) {
        if status != 429 && status != 503 {
            return;
        }
        let open = self.0.take().filter(|window| window.until > now);
        let window =
            self.0.insert(open.unwrap_or(Window { until: now, rate_limited: false, next_probe: now + PROBE_INTERVAL }));
        window.until = window.until.max(now + length(retry_after, SystemTime::now()));
        window.rate_limited |= status == 429;
    }

    pub fn next_step(&mut self, can_probe: bool, now: Instant) -> Step {
        match self.0.as_mut().filter(|window| window.until > now) {
            None => Step::Go,
            Some(window) if window.rate_limited || !can_probe => Step::WaitUntil(window.until),
            Some(window) if window.next_probe > now => Step::WaitUntil(window.next_probe.min(window.until)),
            Some(window) => {
                window.next_probe = now + PROBE_INTERVAL;
                Step::Probe
            }
        }
    }

    pub fn note_healthy(&mut self) {
        self.0.take_if(|window| !window.rate_limited);
    }
}

fn length(retry_after: Option<&str>, now: SystemTime) -> Duration {
    let asked = retry_after.map(str::trim).and_then(|text| match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok(),
    });
    asked.unwrap_or_default().clamp(SHORTEST, LONGEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_within_bounds() {
        let now = httpdate::parse_http_date("Fri, 01 Jan 2027 00:00:00 GMT").unwrap();
        for (text, expected) in [("7", 7), ("0", 1), ("9999", 30), ("soon", 1), ("Fri, 01 Jan 2027 00:00:09 GMT", 9)] {
            assert_eq!(length(Some(text), now), seconds(expected), "{text}");
        }
        assert_eq!(length(None, now), seconds(1));
    }

    #[test]
    fn a_503_is_probed_once_a_second_until_it_is_healthy() {
        let (mut pause, start) = (Pause::default(), Instant::now());
        pause.note(503, Some("10"), start);
        assert_eq!(pause.next_step(false, start), Step::WaitUntil(start + seconds(10)));
        assert_eq!(pause.next_step(true, start + seconds(1)), Step::Probe);
        assert_eq!(pause.next_step(true, start + seconds(1)), Step::WaitUntil(start + seconds(2)));
        pause.note_healthy();
        assert_eq!(pause.next_step(true, start + seconds(1)), Step::Go);
    }

    #[test]
    fn a_503_that_extends_a_429_is_not_probed() {
        let (mut pause, start) = (Pause::default(), Instant::now());
        pause.note(429, Some("5"), start);
        pause.note(503, Some("9"), start);
        pause.note(503, Some("2"), start);
        pause.note_healthy();
        assert_eq!(pause.next_step(true, start + seconds(6)), Step::WaitUntil(start + seconds(9)));
    }

    #[test]
    fn a_lapsed_window_starts_clean() {
        let (mut pause, start) = (Pause::default(), Instant::now());
        pause.note(429, Some("1"), start);
        pause.note(503, Some("9"), start + seconds(2));
        assert_eq!(pause.next_step(true, start + seconds(3)), Step::Probe);
    }
}
