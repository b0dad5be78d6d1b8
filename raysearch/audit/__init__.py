"""Zero-shot baselines and bias audits. Only `local` needs torch."""
