"""Model providers: for each wire, how a request is written and how its reply is read.

The providers' SDKs are not used. Their types describe their makers' own servers, where these readers must take what
any server sends, and importing one took longer than all the rest of a Harness's start.
"""
