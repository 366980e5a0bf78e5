//! `tickwheel`, the operator's tool: a thin shell over the library's public API. See `docs/cli.md`.

mod act;
mod args;
mod confirm;
mod counts;
mod dead;
mod error;
mod escape;
mod history;
mod limits;
mod lines;
mod look;
mod members;
mod migrate;
mod output;
mod pages;
mod rate;
mod relay;
mod send;
mod series;
mod show;
mod store;
mod table;
mod terminal;
mod time;
mod transfer;
#[path = "../ui/mod.rs"]
mod ui;
mod view;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Cli, Command};
use self::error::{Error, Result};
use self::output::Output;
use self::store::Store;

fn main() -> ExitCode {
    let result = match Cli::try_parse() {
        Ok(cli) => run(cli),
        Err(error) if error.use_stderr() => Err(Error::Arguments(error)),
        Err(help) => Output::new(false).bytes(help.to_string().as_bytes()),
    };
    result.map_or_else(Error::report, |()| ExitCode::SUCCESS)
}

fn run(Cli { command, store: options, json, yes }: Cli) -> Result<()> {
    let out = &Output::new(json);
    let store = || Store::new(&options);
    let open = |queue: &args::QueueName| store()?.open(&queue.name);
    match command {
        Command::Queues(queues) => look::queues(&store()?, &queues, out),
        Command::Stats(stats) => look::stats(&open(&stats.queue)?, &stats, out),
        Command::List(list) => look::list(&open(&list.queue)?, &list, out),
        Command::Show(show) => show::run(&store()?, &show, out),
        Command::Dead(dead) => dead::list(&open(&dead.queue)?, &dead, out),
        Command::History(history) => history::run(&store()?, &history, yes, out),
        Command::Groups(groups) => limits::list(&open(&groups.queue)?, &groups, out),
        Command::Limit(limits) => limits::run(&open(&limits.queue)?, &limits, out),
        Command::Watch(watch) => watch::run(&open(&watch.queue)?, &watch, out),
        Command::Send(send) => send::run(&store()?, &send, out),
        Command::Cancel(cancel) => act::cancel(&open(&cancel.queue)?, &cancel, out),
        Command::Skip(skip) => series::skip(&open(&skip.queue)?, skip.message.target(), out),
        Command::Reschedule(change) => act::reschedule(&open(&change.queue)?, &change, out),
        Command::Resend(resend) => dead::resend(&open(&resend.queue)?, &resend.letters, out),
        Command::Purge(purge) if purge.dead => dead::purge(&open(&purge.queue)?, &purge, yes, out),
        Command::Purge(purge) if purge.keep_series => {
            series::purge_the_rest(&open(&purge.queue)?, &purge.queue.name, yes, out)
        }
        Command::Purge(purge) => act::purge(&open(&purge.queue)?, &purge.queue.name, yes, out),
        Command::Pause(queue) => act::pause(&open(&queue)?, &queue.name, out),
        Command::Resume(queue) => act::resume(&open(&queue)?, &queue.name, out),
        Command::Move(args) => transfer::run(&options, &args, yes, out),
        Command::Migrate { print } => migrate::run(&options, print, out),
        Command::Ui(flags) => ui::run(flags, options, out),
        Command::Check(check) => ui::check(&store()?, &check, out),
        Command::Relay(flags) => relay::run(&flags, &options),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tickwheel", &mut script);
            out.bytes(&script)
        }
    }
}
