#![cfg(test)]

mod credentials;
mod harness;
mod limits;
mod profiles;
mod upstreams;
