//! The wheel as hyper's timer.

use std::pin::Pin;
use std::time::{Duration, Instant};

use hyper::rt;

use super::Sleep;
use crate::wheel::Wheel;

impl rt::Sleep for Sleep {}

/// Give a clone to the `timer` method of hyper's builders.
impl rt::Timer for Wheel {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Wheel::sleep(self, duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Wheel::sleep_until(self, deadline))
    }

    fn now(&self) -> Instant {
        Wheel::now(self)
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Sleep>() {
            Some(mut sleep) => sleep.reset_at(deadline),
            None => *sleep = rt::Timer::sleep_until(self, deadline),
        }
    }
}
