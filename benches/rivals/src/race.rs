//! Starts a server, has the contenders take turns on it, and prints their figures.

use std::env;
use std::process::{Command, Stdio};

use testkit::{postgres, redis};

use crate::work::Work;
use crate::{MEASURE, bulk, bull, graphile, ours, river};

const RUNS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Redis,
    Postgres,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Redis, Self::Postgres];

    fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Postgres => "postgres",
        }
    }

    fn rivals(self) -> &'static [&'static str] {
        match self {
            Self::Redis => &[bull::NAME],
            Self::Postgres => &[river::NAME, graphile::NAME],
        }
    }
}

#[derive(Default)]
pub struct Choice {
    /// None stands for all, as it does for the workloads.
    kinds: Vec<Kind>,
    works: Vec<Work>,
    is_alone: bool,
    is_quick: bool,
}

impl Choice {
    /// The error is a word that means nothing.
    pub fn parse(words: &[String]) -> Result<Self, &str> {
        let mut choice = Self::default();
        for word in words {
            if let Some(kind) = Kind::ALL.into_iter().find(|it| it.name() == word) {
                choice.kinds.push(kind);
            } else if let Some(work) = Work::ALL.into_iter().find(|it| it.name() == word) {
                choice.works.push(work);
            } else if word == "alone" {
                choice.is_alone = true;
            } else if word == "quick" {
                choice.is_quick = true;
            } else {
                return Err(word);
            }
        }
        Ok(choice)
    }
}

enum Server {
    Redis(redis::Server),
    Postgres(postgres::Server),
}

impl Server {
    /// Removes all that a run has left, and returns the URL.
    fn emptied(&self) -> String {
        match self {
            Self::Redis(server) => {
                server.run::<()>(&["FLUSHALL"]);
                server.tcp_url("")
            }
            Self::Postgres(server) => {
                let session = postgres::Session::open(&server.url());
                session.run("DROP SCHEMA IF EXISTS tickwheel, rival CASCADE");
                session.run("CHECKPOINT");
                server.tcp_url("postgres")
            }
        }
    }

    /// `None` if the run did not end.
    fn figure(&self, who: &str, work: Work, count: usize) -> Option<f64> {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([MEASURE, who, &self.emptied(), work.name(), &count.to_string()]);
        let output = command.stderr(Stdio::inherit()).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse().ok()
    }
}

pub fn run(kind: Kind, choice: &Choice) {
    if !choice.kinds.is_empty() && !choice.kinds.contains(&kind) {
        return;
    }
    let server = match kind {
        Kind::Redis => Server::Redis(redis::Server::start("")),
        Kind::Postgres => Server::Postgres(postgres::Server::start("")),
    };
    let (runs, divisor) = if choice.is_quick { (1, 10) } else { (RUNS, 1) };
    println!("\n{}: median (range) of {runs}", kind.name());
    for work in
        Work::ALL.into_iter().filter(|it| choice.works.is_empty() || choice.works.contains(it))
    {
        let rivals = if choice.is_alone { &[] } else { kind.rivals() };
        let (own, others): (&[&str], &[&str]) = match work {
            Work::One => (&[ours::NAME, ours::BLOCKING], rivals),
            Work::Drain => (&[ours::NAME, ours::WITHOUT_PREFETCH], rivals),
            Work::Series => (&[bulk::SERIES], &[bulk::PLAIN_DRAIN]),
            Work::Resend => (&[bulk::RESEND], &[bulk::PLAIN_SEND]),
            _ => (&[ours::NAME], rivals),
        };
        let count = work.count() / divisor;
        let mut rows = Vec::from_iter(own.iter().chain(others).map(|&who| Row::new(who)));
        for _ in 0..runs {
            rows.iter_mut().for_each(|row| row.add(server.figure(row.who, work, count)));
        }
        println!("{} ({count} messages)", work.title());
        let best = rows[own.len()..].iter().filter_map(Row::median).min_by(f64::total_cmp);
        for (index, row) in rows.iter().enumerate() {
            row.print(best.filter(|_| index < own.len()));
        }
    }
}

struct Row {
    who: &'static str,
    /// In rising order.
    figures: Vec<f64>,
    failures: usize,
}

impl Row {
    fn new(who: &'static str) -> Self {
        Self { who, figures: Vec::new(), failures: 0 }
    }

    fn add(&mut self, figure: Option<f64>) {
        self.failures += usize::from(figure.is_none());
        self.figures.extend(figure);
        self.figures.sort_by(f64::total_cmp);
    }

    /// Of two in the middle, it is the lower.
    fn median(&self) -> Option<f64> {
        self.figures.get(self.figures.len().checked_sub(1)? / 2).copied()
    }

    fn print(&self, best_other: Option<f64>) {
        let mut line = format!("  {:30}", self.who);
        if let Some(median) = self.median() {
            let (least, most) = (self.figures[0], self.figures[self.figures.len() - 1]);
            line += &format!("{:26}", format!("{median:.1} ({least:.1}-{most:.1})"));
            line.extend(best_other.map(|best| format!("{:.2}x as fast", best / median)));
        }
        if self.failures > 0 {
            line += &format!(" {} did not end", self.failures);
        }
        println!("{}", line.trim_end());
    }
}
