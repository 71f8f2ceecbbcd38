# The steps that the shared pipeline runs for any algorithm.
set(pipeline_steps
  normalizer.BertNormalizer normalizer.Lowercase normalizer.NFC normalizer.NFD normalizer.NFKC normalizer.NFKD
  normalizer.Precompiled normalizer.Prepend normalizer.Replace normalizer.Strip normalizer.StripAccents
  pre_tokenizer.BertPreTokenizer pre_tokenizer.CharDelimiterSplit pre_tokenizer.Digits pre_tokenizer.Metaspace
  pre_tokenizer.Punctuation pre_tokenizer.Split pre_tokenizer.Whitespace pre_tokenizer.WhitespaceSplit
  decoder.ByteFallback decoder.Fuse decoder.Metaspace decoder.Replace decoder.Strip decoder.WordPiece)
