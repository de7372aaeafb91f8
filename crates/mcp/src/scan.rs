//! A validating pass over JSON that builds nothing.
//!
//! Every byte of every call passes through here, which is why it is not serde_json: this reaches a value deep in a
//! message in one pass, and skips text 64 bytes at a time. Its tests hold it to serde_json's verdicts.

/// A position in JSON text. Each method gives `None` where the text is not what JSON allows there.
pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Runs `read` on text that must hold one value and no more.
    pub(crate) fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut scanner = Self { text, at: 0 };
        let value = read(&mut scanner)?;
        scanner.peek().is_none().then_some(value)
    }

    /// The next byte that is not white space.
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn eat(&mut self, wanted: u8) -> Option<()> {
        (self.peek()? == wanted).then(|| self.at += 1)
    }

    /// The text that `read` passes over.
    pub(crate) fn span(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<&'a str> {
        self.peek()?;
        let start = self.at;
        read(self)?;
        self.text.get(start..self.at)
    }

    /// Any value; `Some(None)` for `null`, which counts as absent.
    pub(crate) fn value(&mut self) -> Option<Option<&'a str>> {
        self.span(Self::skip).map(|value| (value != "null").then_some(value))
    }

    /// An object. `member` is given each key, and must pass over its value.
    pub(crate) fn object(&mut self, mut member: impl FnMut(&str, &mut Self) -> Option<()>) -> Option<()> {
        self.sequence(b'{', b'}', |scanner| {
            scanner.eat(b'"')?;
            let start = scanner.at;
            let escaped = scanner.rest_of_string()?;
            let quoted = scanner.text.get(start - 1..scanner.at)?;
            scanner.eat(b':')?;
            match escaped {
                true => member(&crate::json::display(quoted), scanner),
                false => member(&quoted[1..quoted.len() - 1], scanner),
            }
        })
    }

    /// An array. `element` must pass over each element.
    pub(crate) fn array(&mut self, element: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.sequence(b'[', b']', element)
    }

    fn sequence(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.eat(open)?;
        if self.peek()? != close {
            item(self)?;
            while self.eat(b',').is_some() {
                item(self)?;
            }
        }
        self.eat(close)
    }

    /// Passes over one value. It does not recurse, so no depth can overflow the stack.
    pub(crate) fn skip(&mut self) -> Option<()> {
        // What closes the innermost container, or 0 outside any; and the same for those around it.
        let (mut close, mut outer) = (0, Vec::new());
        loop {
            match self.peek()? {
                open @ (b'{' | b'[') => {
                    self.at += 1;
                    let closing = if open == b'{' { b'}' } else { b']' };
                    if self.eat(closing).is_none() {
                        if close != 0 {
                            outer.push(close);
                        }
                        close = closing;
                        self.key_if(close == b'}')?;
                        continue;
                    }
                }
                b'"' => {
                    self.at += 1;
                    self.rest_of_string()?;
                }
                b't' => self.word("true")?,
                b'f' => self.word("false")?,
                b'n' => self.word("null")?,
                _ => self.number()?,
            }
            while close != 0 && self.eat(close).is_some() {
                close = outer.pop().unwrap_or(0);
            }
            if close == 0 {
                return Some(());
            }
            self.eat(b',')?;
            self.key_if(close == b'}')?;
        }
    }

    fn key_if(&mut self, in_object: bool) -> Option<()> {
        if in_object {
            self.eat(b'"')?;
            self.rest_of_string()?;
            self.eat(b':')?;
        }
        Some(())
    }

    fn word(&mut self, word: &str) -> Option<()> {
        self.text.as_bytes()[self.at..].starts_with(word.as_bytes()).then(|| self.at += word.len())
    }

    fn number(&mut self) -> Option<()> {
        self.take(b"-");
        if !self.take(b"0") {
            self.digits()?;
        }
        if self.take(b".") {
            self.digits()?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits()?;
        }
        Some(())
    }

    fn take(&mut self, any_of: &[u8]) -> bool {
        let taken = self.text.as_bytes().get(self.at).is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(taken);
        taken
    }

    fn digits(&mut self) -> Option<()> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| self.at += count)
    }

    /// From after the opening quote to after the closing one; tells whether there was an escape.
    fn rest_of_string(&mut self) -> Option<bool> {
        let (bytes, mut escaped) = (self.text.as_bytes(), false);
        loop {
            self.at += plain_length(&bytes[self.at..]);
            match bytes[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Some(escaped);
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => self.at += 6,
                _ => return None,
            }
            escaped = true;
        }
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
pub(crate) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let special = |byte: u8| (byte == b'"') | (byte == b'\\') | (byte < 0x20);
    let mut at = 0;
    while let Some(word) = bytes[at..].first_chunk().map(|word| u64::from_le_bytes(*word)) {
        // Subtracting sets the top bit of each byte that was smaller; a borrow can only mislead beyond the first.
        let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (equal(b'"') | equal(b'\\') | below(word, 0x20)) & (ONES * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
        if at == 64 {
            // A long run. With no early exit inside a block, the compiler makes vector code of this.
            let plain = |block: &&[u8; 64]| block.iter().fold(0, |any, byte| any | u8::from(special(*byte))) == 0;
            at += 64 * bytes[at..].as_chunks().0.iter().take_while(plain).count();
        }
    }
    at + bytes[at..].iter().take_while(|byte| !special(**byte)).count()
}
