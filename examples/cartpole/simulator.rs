//! A pole on a cart. The order of operations and libm's sine and cosine are fixed, so that a trajectory has one
//! fingerprint on every machine.

use std::f64::consts::FRAC_PI_2;

pub const TICKS: usize = 2000;
pub const TICK_SECONDS: f64 = 0.01;
const STEPS_PER_TICK: usize = 10;
const STEP_SECONDS: f64 = 0.001;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.0 + POLE_MASS;
const HALF_LENGTH: f64 = 0.5;
const GRAVITY: f64 = 9.81;
const MAX_FORCE: f64 = 20.0;

#[derive(Clone, Copy, serde::Serialize)]
pub struct State {
    pub x: f64,
    pub v: f64,
    pub angle: f64,
    pub spin: f64,
}

#[derive(Clone)]
pub struct Simulator {
    pub state: State,
    /// The state before each tick, and the force that was asked for.
    pub trajectory: Vec<(State, f64)>,
}

impl Default for Simulator {
    fn default() -> Self {
        Self { state: State { x: 0.0, v: 0.0, angle: 0.2, spin: 0.0 }, trajectory: vec![] }
    }
}

impl Simulator {
    pub fn is_done(&self) -> bool {
        self.trajectory.len() == TICKS
    }

    pub fn tick(&mut self, asked: f64) {
        self.trajectory.push((self.state, asked));
        let force = asked.clamp(-MAX_FORCE, MAX_FORCE);
        for _ in 0..STEPS_PER_TICK {
            let State { x, v, angle, spin } = self.state;
            let (sin, cos) = (libm::sin(angle), libm::cos(angle));
            let push = (force + POLE_MASS * HALF_LENGTH * spin * spin * sin) / TOTAL_MASS;
            let angular =
                (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS));
            let linear = push - POLE_MASS * HALF_LENGTH * angular * cos / TOTAL_MASS;
            self.state = State {
                x: x + STEP_SECONDS * v,
                v: v + STEP_SECONDS * linear,
                angle: angle + STEP_SECONDS * spin,
                spin: spin + STEP_SECONDS * angular,
            };
        }
    }

    /// The first tick at which the pole is past the horizontal.
    pub fn fall(&self) -> Option<usize> {
        self.trajectory.iter().position(|(state, _)| state.angle.abs() > FRAC_PI_2)
    }

    /// SHA-256 of five little-endian doubles for each tick.
    pub fn fingerprint(&self) -> String {
        let numbers =
            self.trajectory.iter().flat_map(|&(State { x, v, angle, spin }, asked)| [x, v, angle, spin, asked]);
        loadline_api::sha256(&numbers.flat_map(f64::to_le_bytes).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_physics_gives_the_published_trajectories() {
        for (gain, fall, fingerprint) in [(1.0, None, "63cfd676924a3896"), (-1.0, Some(596), "060d98e8140c0380")] {
            let mut simulator = Simulator::default();
            while !simulator.is_done() {
                let State { x, v, angle, spin } = simulator.state;
                simulator.tick(40.0 * angle + 5.0 * spin + gain * x + gain * v);
            }
            assert_eq!((simulator.fall(), &simulator.fingerprint()[..16]), (fall, fingerprint));
        }
    }
}
