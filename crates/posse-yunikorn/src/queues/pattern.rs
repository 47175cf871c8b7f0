//! A filter's regular expression. YuniKorn reads it as Go does, and Rust's dialect differs in a few places.

use posse::Invalid;
use posse_input::printable;
use regex::{Regex, RegexBuilder};
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{
    self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetBinaryOp, ClassSetItem, Flag, Flags,
    HexLiteralKind, Literal, LiteralKind, RepetitionKind, RepetitionRange, Span, Visitor,
};

const MAX_REGEX_BYTES: usize = 1 << 20;
/// Go's limit.
const MAX_REPEATS: u32 = 1000;

/// Refuses what Go refuses or reads in another way.
pub(super) fn compile(pattern: &str) -> Result<Regex, Invalid> {
    let refuse = |cause: String| {
        Invalid::new(format!("in the regular expression `{}`: {cause}", printable(pattern, 80)))
    };
    let parsed = Parser::new().parse(pattern).map_err(|error| refuse(error.kind().to_string()))?;
    let translator = Translator { pattern, translated: String::new(), done: 0 };
    let translated = ast::visit(&parsed, translator).map_err(|span| {
        let part = printable(&pattern[span.start.offset..span.end.offset], 40);
        refuse(format!("Go's syntax does not have `{part}`, or gives it another meaning"))
    })?;
    RegexBuilder::new(&translated)
        .size_limit(MAX_REGEX_BYTES)
        .build()
        .map_err(|error| refuse(error.to_string()))
}

/// Rewrites `\d`, `\s`, `\w` and `\b`, which know only ASCII in Go. Its error is a part that only Rust has.
struct Translator<'a> {
    pattern: &'a str,
    translated: String,
    /// How many bytes of the pattern `translated` stands for.
    done: usize,
}

impl Translator<'_> {
    fn replace(&mut self, span: Span, with: &str) {
        self.translated += &self.pattern[self.done..span.start.offset];
        self.translated += with;
        self.done = span.end.offset;
    }

    fn narrow(&mut self, class: &ClassPerl) {
        let members = match class.kind {
            ClassPerlKind::Digit => "0-9",
            ClassPerlKind::Space => r"\t\n\f\r ",
            ClassPerlKind::Word => "0-9A-Za-z_",
        };
        self.replace(class.span, &format!("[{}{members}]", if class.negated { "^" } else { "" }));
    }
}

fn has_foreign_flag(flags: &Flags) -> bool {
    [Flag::Unicode, Flag::CRLF, Flag::IgnoreWhitespace]
        .into_iter()
        .any(|flag| flags.flag_state(flag).is_some())
}

fn is_foreign_escape(literal: &Literal) -> bool {
    matches!(&literal.kind, LiteralKind::HexFixed(kind) | LiteralKind::HexBrace(kind) if *kind != HexLiteralKind::X)
}

fn repeats_too_often(kind: &RepetitionKind) -> bool {
    use RepetitionRange::{AtLeast, Bounded, Exactly};
    matches!(kind, RepetitionKind::Range(Exactly(most) | AtLeast(most) | Bounded(_, most)) if *most > MAX_REPEATS)
}

impl Visitor for Translator<'_> {
    type Output = String;
    type Err = Span;

    fn finish(self) -> Result<String, Span> {
        Ok(self.translated + &self.pattern[self.done..])
    }

    fn visit_pre(&mut self, part: &Ast) -> Result<(), Span> {
        let span = *part.span();
        match part {
            Ast::ClassPerl(class) => self.narrow(class),
            Ast::Assertion(assertion) => match assertion.kind {
                AssertionKind::WordBoundary => self.replace(span, r"(?-u:\b)"),
                AssertionKind::NotWordBoundary => self.replace(span, r"(?-u:\B)"),
                AssertionKind::StartLine
                | AssertionKind::EndLine
                | AssertionKind::StartText
                | AssertionKind::EndText => {}
                _ => return Err(span),
            },
            Ast::Flags(set) if has_foreign_flag(&set.flags) => return Err(span),
            Ast::Group(group) if group.flags().is_some_and(has_foreign_flag) => return Err(span),
            Ast::Literal(literal) if is_foreign_escape(literal) => return Err(span),
            Ast::Repetition(repetition)
                if matches!(*repetition.ast, Ast::Repetition(_))
                    || repeats_too_often(&repetition.op.kind) =>
            {
                return Err(span);
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Span> {
        match item {
            ClassSetItem::Perl(class) => self.narrow(class),
            ClassSetItem::Bracketed(nested) => return Err(nested.span),
            ClassSetItem::Literal(literal) if is_foreign_escape(literal) => return Err(literal.span),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, operation: &ClassSetBinaryOp) -> Result<(), Span> {
        Err(operation.span)
    }
}
