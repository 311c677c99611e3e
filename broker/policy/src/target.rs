//! The path and query that a guest asks for.

use loadline_wire::Denial;
use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

const MAX_LEN: usize = 8 << 10;

/// Each of these splits a path on some server, before or after it decodes: `;` starts Java's path parameters, `:` a
/// gRPC gateway's verb, and `%` a second round of decoding. Windows maps the last five onto slashes.
const SEPARATORS: [char; 13] = ['/', '\\', ';', ':', '?', '#', '%', '*', '⁄', '∕', '∖', '¥', '₩'];

pub struct Target<'a> {
    pub segments: Vec<&'a str>,
    query: Option<&'a str>,
}

impl<'a> Target<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Denial> {
        if text.len() > MAX_LEN {
            return Err(Denial::TargetTooLong);
        }
        let text = text.strip_prefix('/').ok_or(Denial::NotAPath)?;
        let (path, query) = text.split_once('?').map_or((text, None), |(path, query)| (path, Some(query)));
        Ok(Self { segments: path.split('/').collect(), query })
    }

    /// A path such as `/items/../admin` matches no route, but the dots are the better explanation.
    pub fn why_unmatched(&self) -> Denial {
        let dotted = self.segments.iter().any(|segment| matches!(*segment, "." | ".."));
        if dotted { Denial::DotSegment } else { Denial::NoRoute }
    }

    pub fn check_query(&self, names: &[String]) -> Result<(), Denial> {
        for pair in self.query.into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty()) {
            // A raw `;` separates parameters on some servers.
            if !pair.bytes().all(|byte| is_unreserved(byte) || b"%!$'()*+,=:@/?[]".contains(&byte)) {
                return Err(Denial::Unescaped);
            }
            escapes(pair).try_for_each(|byte| byte.filter(|&byte| byte != 0).map(drop).ok_or(Denial::BadEscape))?;
            let name = pair.split_once('=').map_or(pair, |(name, _)| name);
            if !names.iter().any(|listed| percent_decode_str(name).eq(listed.bytes())) {
                return Err(Denial::Query);
            }
        }
        Ok(())
    }
}

/// Checks what stands in for a `*`: it must stay one ordinary segment however a server decodes, folds or trims it.
pub fn check_id(segment: &str) -> Result<(), Denial> {
    let decoded = percent_decode_str(segment).decode_utf8().map_err(|_| Denial::BadEscape)?;
    if !escapes(segment).all(|byte| byte.is_some_and(|byte| !is_unreserved(byte))) || decoded.contains(char::is_control)
    {
        return Err(Denial::BadEscape);
    }
    if decoded.nfkd().any(|folded| SEPARATORS.contains(&folded)) {
        return Err(Denial::Separator);
    }
    if decoded.nfkd().all(|folded| matches!(folded, '.' | '+' | '。') || folded.is_whitespace()) {
        return Err(Denial::DotSegment);
    }
    if !segment.bytes().all(|byte| is_unreserved(byte) || b"%@+,=!'()".contains(&byte)) {
        return Err(Denial::Unescaped);
    }
    Ok(())
}

pub fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

/// The byte behind each `%`, or `None` where two hex digits do not follow.
fn escapes(text: &str) -> impl Iterator<Item = Option<u8>> {
    text.split('%').skip(1).map(|rest| {
        let digits = rest.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        u8::from_str_radix(digits, 16).ok()
    })
}
