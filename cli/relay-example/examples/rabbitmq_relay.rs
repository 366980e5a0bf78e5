//! The RabbitMQ relay alone, on SQLite. See `docs/rabbitmq.md`.

fn main() -> std::process::ExitCode {
    tickwheel_cli::relay::main()
}
