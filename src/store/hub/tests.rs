use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::*;

const CONTENTS: &str = "abc";
const TINY: Pretrained = Pretrained {
    owner: "owner",
    name: "tiny",
    revision: "0123",
    sha256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    bytes: 3,
};
const RESOLVE: &str = "/owner/tiny/resolve/0123/model.safetensors";
const SNAPSHOT: &str = "models--owner--tiny/snapshots/0123/model.safetensors";

/// An empty cache, and a server on loopback that stands in for the Hub.
struct Mock {
    hub: Hub,
    /// The paths that were asked for.
    requests: Arc<Mutex<Vec<String>>>,
    _cache: TempDir,
}

impl Mock {
    fn new(answer: impl Fn(&str, &mut TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cache = tempfile::tempdir().unwrap();
        let hub = Hub {
            cache: cache.path().to_owned(),
            endpoint: format!("http://{}/", listener.local_addr().unwrap()),
            offline: false,
            stall_timeout: Duration::from_secs(600),
        };
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(|stream| stream.unwrap()) {
                let lines = BufReader::new(&stream).lines().map(|line| line.unwrap());
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let path = head[0].split(' ').nth(1).unwrap();
                log.lock().unwrap().push(path.to_owned());
                answer(path, &mut stream);
            }
        });
        Self { hub, requests, _cache: cache }
    }

    fn serving(contents: &'static str) -> Self {
        Self::new(move |_, stream| respond(stream, "200 OK", contents))
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    fn fetched_contents(&self) -> String {
        std::fs::read_to_string(self.hub.fetch(&TINY).unwrap()).unwrap()
    }

    fn assert_fails_and_keeps_nothing(&self, cause: &str) {
        let error = self.hub.fetch(&TINY).unwrap_err();
        assert!(matches!(error, Error::Download(_)), "{error:?}");
        assert!(error.to_string().contains(cause), "{error}");
        let blobs = self.hub.cache.join("models--owner--tiny/blobs");
        assert_eq!(blobs.read_dir().into_iter().flatten().count(), 0);
        assert!(!self.hub.cache.join(SNAPSHOT).exists());
    }
}

/// `status` may be followed by headers. The body ends when the connection closes.
fn respond(stream: &mut TcpStream, status: &str, body: &str) {
    write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}").unwrap();
}

#[test]
fn a_download_follows_redirects_into_pythons_layout_and_happens_once() {
    let mock = Mock::new(|path, stream| match path {
        RESOLVE => respond(stream, "302 Found\r\nlocation: /storage", ""),
        _ => respond(stream, "200 OK", CONTENTS),
    });
    assert_eq!([mock.fetched_contents(), mock.fetched_contents()], [CONTENTS; 2]);
    assert_eq!(mock.requests(), [RESOLVE, "/storage"]);
    let snapshot = mock.hub.cache.join(SNAPSHOT);
    assert_eq!(snapshot.read_link().unwrap(), Path::new("../../blobs").join(TINY.sha256));
    assert_eq!(std::fs::read_to_string(snapshot).unwrap(), CONTENTS);
}

#[test]
fn a_file_that_another_client_cached_is_found_offline() {
    for cached in [SNAPSHOT.to_owned(), format!("models--owner--tiny/blobs/{}", TINY.sha256)] {
        let mut mock = Mock::serving(CONTENTS);
        mock.hub.offline = true;
        mock.assert_fails_and_keeps_nothing("HF_HUB_OFFLINE is set");
        let mut file = create_with_folders(&mock.hub.cache.join(cached)).unwrap();
        file.write_all(CONTENTS.as_bytes()).unwrap();
        assert_eq!(mock.fetched_contents(), CONTENTS);
        assert!(mock.requests().is_empty());
    }
}

#[test]
fn a_deleted_blob_and_a_killed_download_are_downloaded_again() {
    let mock = Mock::serving(CONTENTS);
    let blob = mock.hub.fetch(&TINY).unwrap().canonicalize().unwrap();
    std::fs::remove_file(&blob).unwrap();
    std::fs::write(blob.with_extension("incomplete"), "left over").unwrap();
    assert_eq!(mock.fetched_contents(), CONTENTS);
    assert_eq!(std::fs::read_to_string(mock.hub.cache.join(SNAPSHOT)).unwrap(), CONTENTS);
}

#[test]
fn a_wrong_short_endless_or_refused_download_leaves_no_file() {
    Mock::serving("abd").assert_fails_and_keeps_nothing("wrong SHA-256");
    Mock::serving("ab").assert_fails_and_keeps_nothing("wrong SHA-256");
    Mock::new(|_, stream| respond(stream, "404 Not Found", ""))
        .assert_fails_and_keeps_nothing("404");
    let endless = Mock::new(|_, stream| {
        respond(stream, "200 OK", "");
        while stream.write_all(&[0; 1024]).is_ok() {}
    });
    endless.assert_fails_and_keeps_nothing("wrong SHA-256");
}

#[test]
fn a_stalled_download_gives_up() {
    for sent_before_stalling in ["", "HTTP/1.1 200 OK\r\n\r\na"] {
        let mut mock = Mock::new(move |_, stream| {
            stream.write_all(sent_before_stalling.as_bytes()).ok();
            // Returns when the client hangs up.
            stream.read_to_end(&mut Vec::new()).ok();
        });
        mock.hub.stall_timeout = Duration::from_millis(200);
        mock.assert_fails_and_keeps_nothing("timed out");
    }
}

/// Each fetch opens the lock file anew, so threads contend for it as processes do.
#[test]
fn simultaneous_fetches_share_one_download() {
    let mock = Mock::serving(CONTENTS);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(mock.fetched_contents(), CONTENTS));
        }
    });
    assert_eq!(mock.requests(), [RESOLVE]);
}

#[test]
fn the_cache_is_where_pythons_client_puts_it() {
    let by_precedence = [
        ("HF_HUB_CACHE", "~/models", "/home/models"),
        ("HUGGINGFACE_HUB_CACHE", "/old", "/old"),
        ("HF_HOME", "/hf", "/hf/hub"),
        ("XDG_CACHE_HOME", "/xdg", "/xdg/huggingface/hub"),
        ("HF_HOME", "", "/home/.cache/huggingface/hub"),
    ];
    for (first, (_, _, cache)) in by_precedence.iter().enumerate() {
        let lookup = |wanted: &str| {
            let mut set = by_precedence[first..].iter();
            set.find(|(name, ..)| *name == wanted).map(|(_, value, _)| value.to_string())
        };
        let hub = Hub::from_variables(lookup, Some("/home".into())).unwrap();
        assert_eq!(hub.cache, Path::new(cache));
    }
}
