//! Writing other people's text. On a terminal, control characters are shown rather than obeyed.

use std::io::{self, ErrorKind, IsTerminal, Write};

/// To standard output: byte for byte, unless that is a terminal.
pub fn print(bytes: &[u8]) -> anyhow::Result<()> {
    write(io::stdout().lock(), bytes)
}

pub fn print_error(bytes: &[u8]) -> anyhow::Result<()> {
    write(io::stderr().lock(), bytes)
}

/// One of the command's own lines, on standard error.
pub fn note(text: impl AsRef<str>) {
    let _ = print_error(format!("loadline: {}\n", defused(text.as_ref())).as_bytes());
}

fn write(mut stream: impl Write + IsTerminal, bytes: &[u8]) -> anyhow::Result<()> {
    let written = match stream.is_terminal() {
        true => stream.write_all(defused(&String::from_utf8_lossy(bytes)).as_bytes()),
        false => stream.write_all(bytes),
    };
    match written.and_then(|()| stream.flush()) {
        // The reader has had enough, as `head` does.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn defused(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' | '\t' => safe.push(character),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(super::defused("a\x1b[2J\rb\u{9b}é\t\r\n"), "a\\u{1b}[2J\\rb\\u{9b}é\t\n");
    }
}
