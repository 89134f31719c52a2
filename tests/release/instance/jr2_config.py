from jr2_trio import Config

config = Config(name="stored", retention="36500d")
