//! Just enough of an HTTP client, for servers on loopback. It sends any `Host`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use testkit::LIMIT;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: String,
}

pub fn request(
    port: u16,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Response {
    let (host, path) = (format!("127.0.0.1:{port}"), path.split('#').next().unwrap());
    let usual = [("Host", &*host)].into_iter().filter(|_| headers.iter().all(|it| it.0 != "Host"));
    let lines =
        usual.chain(headers.iter().copied()).map(|(name, value)| format!("{name}: {value}\r\n"));
    let (lines, len) = (String::from_iter(lines), body.len());
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(LIMIT)).unwrap();
    let text = format!("{method} {path} HTTP/1.1\r\n{lines}Content-Length: {len}\r\n\r\n{body}");
    stream.write_all(text.as_bytes()).unwrap();

    let mut stream = BufReader::new(stream);
    let mut head = (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let status = head.next().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    let header = |line: String| {
        line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
    };
    let mut response =
        Response { status, headers: head.filter_map(header).collect(), body: String::new() };
    let len = response.header("content-length").parse().unwrap();
    stream.take(len).read_to_string(&mut response.body).unwrap();
    response
}

impl Response {
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    /// What a reader sees, with single spaces in place of the tags.
    pub fn text(&self) -> String {
        let parts =
            self.body.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
        unescape(&Vec::from_iter(parts.flat_map(str::split_whitespace)).join(" "))
    }

    /// Where each link and form leads.
    pub fn targets(&self) -> Vec<String> {
        let values =
            [" href=\"", " action=\""].into_iter().flat_map(|name| self.body.split(name).skip(1));
        values.map(|rest| unescape(rest.split('"').next().unwrap())).collect()
    }

    /// Where the first link or form leads whose text starts with `label`.
    #[track_caller]
    pub fn target(&self, label: &str) -> String {
        let at = self
            .body
            .find(&format!(">{label}"))
            .unwrap_or_else(|| panic!("no {label} in {}", self.text()));
        let start = [" href=\"", " action=\""]
            .map(|name| self.body[..at].rfind(name).map(|it| it + name.len()));
        unescape(self.body[start.into_iter().max().flatten().unwrap()..].split('"').next().unwrap())
    }

    /// Asserts that the text has these parts, in this order.
    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> &Self {
        let text = self.text();
        let mut rest = &*text;
        for part in parts {
            rest = rest
                .split_once(part)
                .unwrap_or_else(|| panic!("no {part:?} in its place in: {text}"))
                .1;
        }
        self
    }
}

fn unescape(html: &str) -> String {
    html.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}
