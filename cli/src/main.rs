//! `kubectl readiness`. It plans Nodes itself, with the agents' own code, so it is exact at any size and needs no daemon.

mod cluster;
mod connect;
mod doctor;
mod output;
mod overrides;
mod preview;
mod status;
mod wait;
mod why;
mod yaml;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use readiness_common::text;

use crate::{connect::Connection, output::Output};

/// Says why nodes are held by NodeReadinessRules, and what to do about it
#[derive(Parser)]
#[command(name = "kubectl-readiness", bin_name = "kubectl readiness", version)]
#[command(
    after_help = "Exit status: 0 for success; 1 if wait timed out, or preview or doctor found a problem; 2 for an error."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show each rule, how many nodes it holds, and what blocks them
    Status(status::Arguments),
    /// Explain what holds a node, since when, and what to do next
    Why(why::Arguments),
    /// Show what the rules in a file would do, before they are applied
    Preview(preview::Arguments),
    /// Wait until no rule holds the nodes
    Wait(wait::Arguments),
    /// Release nodes from every rule for a time
    Release(overrides::Release),
    /// Release all of a rule's nodes until it is resumed
    Suspend(overrides::Rules),
    /// Let a suspended rule hold nodes again
    Resume(overrides::Rules),
    /// Look for faults in the installation, and say how to mend each
    Doctor,
    /// Print a shell's completion script for kubectl-readiness
    Completion { shell: clap_complete::Shell },
}

/// The answer of a command that ran to its end.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Good,
    Bad,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(Answer::Good) => ExitCode::SUCCESS,
        Ok(Answer::Bad) => ExitCode::from(1),
        // The reader, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            format!("{error:#}").lines().for_each(|line| eprintln!("error: {}", text::clean(line, 2000)));
            ExitCode::from(2)
        }
    }
}

async fn run(Arguments { command, connection, output }: Arguments) -> anyhow::Result<Answer> {
    match command {
        Command::Status(arguments) => status::run(&connection.open().await?, &arguments, output).await,
        Command::Why(arguments) => why::run(&connection.open().await?, &arguments, output).await,
        Command::Preview(arguments) => preview::run(&connection, &arguments, output).await,
        Command::Wait(arguments) => wait::run(&connection.open().await?, &arguments, output).await,
        Command::Release(arguments) => overrides::release(&connection.open().await?, &arguments, output).await,
        Command::Suspend(rules) => {
            overrides::switch(&connection.open().await?, &rules, overrides::Switch::Suspend, output).await
        }
        Command::Resume(rules) => {
            overrides::switch(&connection.open().await?, &rules, overrides::Switch::Resume, output).await
        }
        Command::Doctor => doctor::run(&connection.open().await?, output).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kubectl-readiness", &mut script);
            output::write(&String::from_utf8_lossy(&script))?;
            Ok(Answer::Good)
        }
    }
}
