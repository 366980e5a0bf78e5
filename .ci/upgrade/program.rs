//! What a program on an earlier release does. It answers each line of its input with one line.

use std::io::stdin;

use tickwheel::queue::{DelayQueue, Delivery, QueueError};

use crate::story_0_1::message;
use crate::{open, traffic, write_story};

#[derive(Default)]
struct Program {
    queue: Option<DelayQueue<String>>,
    held: Option<Delivery<String>>,
}

impl Program {
    fn answer(&mut self, line: &str) -> Result<String, QueueError> {
        let (command, argument) = line.split_once(' ').unwrap_or((line, ""));
        let queue = || self.queue.as_ref().expect("a queue is open");
        match command {
            "story" => write_story(argument),
            "open" | "open_brief" => {
                let (name, store) = argument.split_once(' ').unwrap();
                let builder = if command == "open" { traffic::builder() } else { traffic::brief() };
                self.queue = Some(open(builder, store, name)?);
            }
            "traffic" => return Ok(traffic::run(queue(), "old").join(" ")),
            "send" => _ = queue().send(message(argument).key(argument))?,
            "cancel" => return Ok(format!("{:?}", queue().cancel_key(argument)?)),
            "purge" => _ = queue().purge()?,
            "counts" => {
                let stats = queue().stats()?;
                return Ok(format!("{:?}", [stats.delayed, stats.ready, stats.leased, stats.dead]));
            }
            "take" => {
                let delivery = queue().recv_timeout(traffic::LIMIT)?.expect("a message comes");
                let answer = format!("{} {}", delivery.payload(), delivery.attempt());
                std::mem::forget(self.held.replace(delivery));
                return Ok(answer);
            }
            "ack" => self.held.take().unwrap().ack()?,
            "retry" => self.held.take().unwrap().retry()?,
            _ => panic!("no such command: {line}"),
        }
        Ok("done".to_owned())
    }
}

pub fn run() {
    let mut program = Program::default();
    for line in stdin().lines() {
        match program.answer(&line.unwrap()) {
            Ok(answer) => println!("{answer}"),
            Err(QueueError::Store(error)) => println!("{:?}", error.kind()),
            Err(error) => println!("{error:?}"),
        }
    }
}
