//! The job's secret, and the proofs that a node knows it.

use std::fmt;

use hmac_sha256::HMAC;

pub(crate) type Nonce = [u8; 16];
pub(crate) type Proof = [u8; 32];

/// Which end of a connection gives a proof. They differ, so that neither can be sent back as the other.
#[derive(Clone, Copy)]
pub(crate) enum Prover {
    Dialler,
    Listener,
}

/// A key made from `PS_JOB_TOKEN`. The text itself is not kept.
#[derive(Clone)]
pub(crate) struct Token([u8; 32]);

impl Token {
    /// `None` for a text that is empty but for space.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        if text.is_empty() { None } else { Some(Self(HMAC::mac(text, "pslite_rs job token"))) }
    }

    fn signed(&self, prover: Prover, [diallers, listeners]: &[Nonce; 2]) -> HMAC {
        let mut mac = HMAC::new(self.0);
        mac.update([prover as u8]);
        mac.update(diallers);
        mac.update(listeners);
        mac
    }

    /// `nonces` are the dialler's and then the listener's.
    pub fn prove(&self, prover: Prover, nonces: &[Nonce; 2]) -> Proof {
        self.signed(prover, nonces).finalize()
    }

    /// Takes the same time wherever the proof is wrong.
    pub fn accepts(&self, prover: Prover, nonces: &[Nonce; 2], proof: &Proof) -> bool {
        self.signed(prover, nonces).finalize_verify(proof)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(not shown)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_secret_its_end_and_its_nonces() {
        let (token, nonces) = (Token::new("sesame").unwrap(), [[1; 16], [2; 16]]);
        let proof = token.prove(Prover::Dialler, &nonces);
        assert!(Token::new(" sesame\r\n").unwrap().accepts(Prover::Dialler, &nonces, &proof));
        assert!(!Token::new("Sesame").unwrap().accepts(Prover::Dialler, &nonces, &proof));
        assert!(!token.accepts(Prover::Listener, &nonces, &proof));
        for other in [[[3; 16], [2; 16]], [[1; 16], [3; 16]], [[2; 16], [1; 16]]] {
            assert!(!token.accepts(Prover::Dialler, &other, &proof));
        }
    }
}
