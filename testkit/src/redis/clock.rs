//! Puts a Redis server on the manual clock. A proxy loads the script with its one reading of the time
//! changed to take the last two arguments, and adds those to each run.

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::UNIX_EPOCH;

use redis::{FromRedisValue, Parser, Script};
use tickwheel::ManualClock;

use super::Server;

/// Returns the proxy's URL.
pub fn start(server: &Server, clock: &ManualClock) -> String {
    let (target, path) = (server.socket(), server.socket().with_file_name("clock"));
    let (listener, clock, hash) =
        (UnixListener::bind(&path).unwrap(), clock.clone(), Arc::default());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = UnixStream::connect(&target) else { return };
            let (mut replies, mut back) =
                (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || {
                io::copy(&mut replies, &mut back).and(back.shutdown(Shutdown::Both))
            });
            let (clock, hash) = (clock.clone(), Arc::clone(&hash));
            thread::spawn(move || {
                pass_requests(client, &server, &clock, &hash).and(server.shutdown(Shutdown::Both))
            });
        }
    });
    format!("redis+unix://{}", path.display())
}

fn pass_requests(
    client: UnixStream,
    mut server: &UnixStream,
    clock: &ManualClock,
    hash: &OnceLock<String>,
) -> io::Result<()> {
    let (mut client, mut parser) = (BufReader::new(client), Parser::new());
    while let Ok(request) = parser.parse_value(&mut client) {
        let mut words = Vec::<Vec<u8>>::from_redis_value(request).unwrap();
        match &words[0][..] {
            b"SCRIPT" => {
                // The client checks the hash of what it loads, so that is loaded too.
                let script = String::from_utf8(words[2].clone()).unwrap();
                assert_eq!(script.matches("call('TIME')").count(), 1);
                let script =
                    script.replace("call('TIME')", "{ table.remove(ARGV), table.remove(ARGV) }");
                server
                    .write_all(&redis::cmd("CLIENT").arg(("REPLY", "SKIP")).get_packed_command())?;
                server
                    .write_all(&redis::cmd("SCRIPT").arg(("LOAD", &script)).get_packed_command())?;
                hash.get_or_init(|| Script::new(&script).get_hash().to_owned());
            }
            b"EVALSHA" if hash.get().is_some() => {
                let now = clock.system_time().duration_since(UNIX_EPOCH).unwrap();
                words[1] = hash.get().unwrap().clone().into_bytes();
                words.extend(
                    [now.subsec_micros().to_string(), now.as_secs().to_string()]
                        .map(String::into_bytes),
                );
            }
            _ => {}
        }
        server.write_all(&redis::Cmd::new().arg(words).get_packed_command())?;
    }
    Ok(())
}
