//! The real binaries against a real kube-apiserver. Each test has a cluster of its own.

mod admission;
mod checks;
mod cli;
mod connection;
mod coordinator;
mod crd;
mod delays;
mod endpoint;
mod enforcement;
mod evaluations;
mod files;
mod handover;
mod monitoring;
mod outages;
mod preview;
mod probes;
mod reboots;
mod resilience;
mod safety;
mod scheduler;
mod store;
