//! A running consumer whose handlers do as the test says, one step at a time.

use std::sync::mpsc;

use tickwheel::queue::{Consumer, Delivery};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Blocking,
    Async,
}

pub const BOTH: [Kind; 2] = [Kind::Blocking, Kind::Async];

/// With `Some`, the handler returns.
type Step = Box<dyn FnOnce(&Delivery<String>) -> Option<Result<(), Failure>> + Send>;

pub struct Run {
    pub consumer: Consumer<String>,
    pub errors: mpsc::Receiver<QueueError>,
    handlers: mpsc::Receiver<Handler>,
    result: mpsc::Receiver<Result<(), QueueError>>,
}

pub struct Handler {
    pub payload: String,
    pub attempt: u32,
    steps: UnboundedSender<Step>,
}

impl Run {
    pub fn start(consumer: Consumer<String>, kind: Kind) -> Self {
        let ((tell, errors), (begin, handlers), (end, result)) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let consumer = consumer.on_error(move |error| _ = tell.send(error.clone()));
        let begin = move |delivery: &Delivery<String>| {
            let (steps, inbox) = unbounded_channel::<Step>();
            let (payload, attempt) = (delivery.payload().clone(), delivery.attempt());
            begin.send(Handler { payload, attempt, steps }).unwrap();
            inbox
        };
        let clone = consumer.clone();
        thread::spawn(move || {
            let result = match kind {
                Kind::Blocking => clone.run(|delivery| {
                    let mut inbox = begin(delivery);
                    loop {
                        if let Some(result) = inbox.blocking_recv().ok_or("let go")?(delivery) {
                            return result;
                        }
                    }
                }),
                Kind::Async => futures_lite::future::block_on(clone.run_async(|delivery| {
                    let mut inbox = begin(&delivery);
                    async move {
                        loop {
                            if let Some(result) = inbox.recv().await.ok_or("let go")?(&delivery) {
                                return result;
                            }
                        }
                    }
                })),
            };
            drop(clone);
            end.send(result)
        });
        Self { consumer, errors, handlers, result }
    }

    #[track_caller]
    pub fn next(&self) -> Handler {
        self.handlers.recv_timeout(LIMIT).expect("a handler starts")
    }

    pub fn has_no_new_handler(&self) -> bool {
        self.handlers.try_recv().is_err()
    }

    pub fn is_running(&self) -> bool {
        self.result.try_recv().is_err()
    }

    /// Waits for the run to end with no more handlers started, and returns what its hook was told.
    #[track_caller]
    pub fn join(&self) -> Vec<QueueError> {
        self.result.recv_timeout(LIMIT).expect("the run ends").unwrap();
        assert_eq!(self.handlers.try_recv().ok().map(|handler| handler.payload), None);
        self.errors.try_iter().collect()
    }

    #[track_caller]
    pub fn stop(&self) -> Vec<QueueError> {
        self.consumer.stop(Duration::MAX);
        self.join()
    }
}

impl Handler {
    /// Runs `code` inside the handler.
    #[track_caller]
    pub fn does<R: Send + 'static>(
        &self,
        code: impl FnOnce(&Delivery<String>) -> R + Send + 'static,
    ) -> R {
        let (sender, result) = mpsc::channel();
        _ = self.steps.send(Box::new(move |delivery| sender.send(code(delivery)).ok().and(None)));
        result.recv_timeout(LIMIT).expect("the handler is running")
    }

    #[track_caller]
    pub fn sees(&self) -> Option<Interruption> {
        self.does(Delivery::interruption)
    }

    pub fn ends_with(
        self,
        code: impl FnOnce(&Delivery<String>) -> Result<(), Failure> + Send + 'static,
    ) {
        assert!(self.steps.send(Box::new(|delivery| Some(code(delivery)))).is_ok());
        self.is_dropped();
    }

    pub fn succeeds(self) {
        self.ends_with(|_| Ok(()));
    }

    pub fn fails(self, failure: impl Into<Failure>) {
        let failure = failure.into();
        self.ends_with(|_| Err(failure));
    }

    #[track_caller]
    pub fn is_dropped(&self) {
        wait_until(|| self.steps.is_closed());
    }
}
